"""The main example's network, trained end to end."""

import gzip
import multiprocessing
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import minigrad as mg
from examples import resnet, train_cnn
from minigrad._base import dispatch
from tests import emulator
from tests.data.files import cifar_files, write_mnist, write_tar
from tests.helpers import assert_close, leaf


def batches(count, size, side):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 10, (count, size))
    patterns = rng.random((10, 1, side, side), np.float32)
    return zip(patterns[labels] * (rng.random((count, size, 1, side, side)) < 0.7), labels, strict=True)


def losses(lib, model, optimizer, data, **placement):
    found = []
    for images, labels in data:
        optimizer.zero_grad()
        scores = model(lib.tensor(images, **placement))
        loss = lib.nn.functional.cross_entropy(scores, lib.tensor(labels, **placement))
        loss.backward()
        optimizer.step()
        found.append(loss.detach())
    return found


@pytest.mark.parametrize(
    ("name", "options"), [("SGD", {"lr": 0.002, "momentum": 0.9}), ("Adam", {"lr": 1e-4})]
)
def test_20_steps_match_pytorch(name, options, torch, device, monkeypatch):
    size, side = (100, 28) if device == "cpu" else (3, 6)
    ours = train_cnn.build_model(side, side).to(device)
    monkeypatch.setattr(train_cnn, "nn", torch.nn)
    theirs = train_cnn.build_model(side, side)
    theirs.load_state_dict({key: torch.tensor(value.numpy()) for key, value in ours.state_dict().items()})
    optimizer, log = getattr(mg.optim, name)(ours.parameters(), **options), []
    with dispatch.settings(kernels=True, log=log):
        got = losses(mg, ours, optimizer, batches(20, size, side), device=device)
    optimizer = getattr(torch.optim, name)(theirs.parameters(), **options)
    expected = losses(torch, theirs, optimizer, batches(20, size, side))
    assert_close([x.item() for x in got], [x.item() for x in expected], rtol=0, atol=1e-4)
    fused = {call.name for call in log if call.kernel}
    assert {
        "max_pool",
        "max_pool_backward",
        "softmax_cross_entropy",
        "softmax_cross_entropy_backward",
    } <= fused


@pytest.mark.parametrize("name", ["SGD", "Adam"])
def test_a_gpu_step_makes_no_host_sync(name, cuda):
    with emulator.emulating(), dispatch.settings(check=False):
        model = train_cnn.build_model(5, 5).to(cuda)
        before = emulator.counts["sync"]
        found = losses(mg, model, getattr(mg.optim, name)(model.parameters()), batches(2, 2, 5), device=cuda)
        assert emulator.counts["sync"] == before
        assert np.isfinite(found[-1].item())
        assert emulator.counts["sync"] > before


def train_from(state):
    model = train_cnn.build_model(14, 14)
    model.load_state_dict(state)
    return [x.item() for x in losses(mg, model, mg.optim.Adam(model.parameters()), batches(6, 40, 14))]


def test_four_threads_train_at_once():
    states = [train_cnn.build_model(14, 14).state_dict() for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(train_from, states)) == list(map(train_from, states))


def test_threads_can_share_a_parameter():
    w = leaf(np.zeros(20_000))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: w.sum().backward(), range(400)))
    assert (w.grad == 400).all()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_trains():
    state = train_cnn.build_model(14, 14).state_dict()
    expected = train_from(state)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(train_from, (state,)).get(60) == expected


def test_the_example_learns_from_a_folder(tmp_path, capsys, device):
    write_mnist(tmp_path)
    train_cnn.main(["--data", str(tmp_path), "--epochs", "3", "--batch-size", "6", "--device", device])
    assert capsys.readouterr().out.splitlines()[-1] == "test accuracy: 1.0000"


@pytest.mark.parametrize("mode", ["float16", "bfloat16", "float16 --amp", "bfloat16 --amp"])
def test_the_example_learns_in_16_bits(tmp_path, capsys, device, mode, monkeypatch):
    write_mnist(tmp_path)
    seen = set()

    def build_model(*sizes, build=train_cnn.build_model):
        model = build(*sizes)
        model.register_forward_hook(lambda m, _, y: seen.add((m[0].weight.dtype.name, y.dtype.name)))
        return model

    monkeypatch.setattr(train_cnn, "build_model", build_model)
    options = f"--epochs 3 --batch-size 6 --device {device} --precision {mode}".split()
    train_cnn.main(["--data", str(tmp_path), *options])
    assert capsys.readouterr().out.splitlines()[-1] == "test accuracy: 1.0000"
    assert seen == {("float32" if "amp" in mode else mode, mode.split()[0])}


def test_the_example_reads_what_it_has_downloaded(tmp_path, monkeypatch):
    monkeypatch.setattr(train_cnn, "DOWNLOADS", tmp_path)
    monkeypatch.setattr(mg.data._vision, "fetch", lambda path, mirrors, checksum: path)
    write_mnist(tmp_path / "FashionMNIST/raw", "{}-idx{}-ubyte.gz", gzip.compress)
    write_tar(tmp_path / "cifar-10-binary.tar.gz", cifar_files())
    for name, shape in (("fashion-mnist", (40, 1, 4, 5)), ("cifar10", (10, 3, 32, 32))):
        assert train_cnn.load(name, None)[0][0].shape == shape
    train_cnn.main(["--dataset", "cifar10", "--epochs", "1", "--amp"])


def test_resnet18_has_torchvisions_keys_and_sizes():
    model = resnet.ResNet18().eval()
    state = model.state_dict()
    assert (len(state), sum(p.size for p in model.parameters())) == (122, 11_689_512)
    assert list(state)[:3] == ["conv1.weight", "bn1.weight", "bn1.bias"]
    assert state["layer4.0.downsample.0.weight"].shape == (512, 256, 1, 1)
    assert {"layer2.0.downsample.1.running_var", "layer3.1.bn2.num_batches_tracked", "fc.bias"} <= set(state)
    assert model(mg.ones((1, 3, 32, 32), mg.float32)).shape == (1, 1000)


def test_the_example_explains_bad_data(tmp_path, capsys):
    with pytest.raises(SystemExit):
        train_cnn.main(["--data", str(tmp_path)])
    assert "there is no train-images" in capsys.readouterr().err


def test_the_example_learns_real_digits(capsys):
    pytest.importorskip("mlxtend", reason="needs the examples extra")
    train_cnn.main(["--epochs", "2"])
    assert float(re.fullmatch(r"test accuracy: (0\.\d{4})\n", capsys.readouterr().out)[1]) > 0.9
