"""What programs and libraries use around a model: dotted paths, einops' layers, downloads, logs and GPUs."""

import hashlib
import struct
import subprocess
import sys

import pytest

import minigrad.torch as torch
from minigrad.torch import nn
from minigrad.torch.utils.tensorboard import SummaryWriter, _with_checksum
from tests.distributed.launch import mpiexec

PROGRAM = """
import torch
from einops.layers.torch import EinMix, Rearrange, Reduce
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.loss import _Loss
from torch.nn.modules.module import Module
from torch.nn.modules.utils import _pair
from torch.nn.utils.weight_norm import weight_norm
from torch.optim.adamw import AdamW
from torch.optim.lr_scheduler import _LRScheduler
from torch.optim.optimizer import Optimizer, required

mix = EinMix("b n -> b m", "n m", "m", n=4, m=2)
head = torch.nn.utils.weight_norm(torch.nn.Linear(2, 1))
model = torch.nn.Sequential(Rearrange("b h w -> b (h w)"), mix, head, Reduce("b m -> ", "sum"))
model(torch.ones(3, *_pair(2))).backward()
assert torch.allclose(mix.weight.grad, 3 * head.weight.expand(4, 2)) and isinstance(mix, Module)
"""


@pytest.mark.slow
def test_libraries_find_their_paths_and_einops_has_its_layers(tmp_path):
    pytest.importorskip("einops")
    (script := tmp_path / "program.py").write_text(PROGRAM)
    subprocess.run([sys.executable, "-m", "minigrad.torch", script], check=True, timeout=120)


PARALLEL = """
import torch

torch.distributed.init_process_group()
rank = torch.distributed.get_rank()

class Model(torch.nn.Linear):
    def forward(self, x):
        return {"loss": super().forward(x).sum()}

model = torch.nn.parallel.DistributedDataParallel(Model(2, 1))
with model.no_sync():
    model(torch.ones(2))["loss"].backward()
model(torch.ones(2) * rank)["loss"].backward()
assert model.module.weight.grad.tolist() == [[1.5, 1.5]]
"""


@pytest.mark.slow
def test_processes_average_their_gradients(tmp_path):
    (script := tmp_path / "program.py").write_text(PARALLEL)
    done = mpiexec(2, "-m", "minigrad.torch", script)
    assert done.returncode == 0, done.stderr


def test_downloaded_weights_are_checked_and_kept(tmp_path):
    torch.save({"w": torch.ones(2)}, source := tmp_path / "weights.pt")
    name = f"net-{hashlib.sha256(source.read_bytes()).hexdigest()[:8]}.pt"
    url, folder = source.as_uri(), tmp_path / "cache"
    with pytest.raises(RuntimeError, match="has the hash"):
        torch.hub.load_state_dict_from_url(url, folder, check_hash=True, file_name="net-00000000.pt")
    assert not list(folder.iterdir())
    for _ in range(2):
        state = torch.hub.load_state_dict_from_url(url, folder, check_hash=True, file_name=name)
        assert state["w"].tolist() == [1, 1]
        source.unlink(missing_ok=True)


def test_a_scalar_is_logged_as_a_tensorboard_event(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        writer.add_scalar("loss", torch.tensor(0.5), 300, walltime=2.0)
    value = b"\x0a\x04loss\x15" + struct.pack("<f", 0.5)
    event = b"\x09" + struct.pack("<d", 2.0) + b"\x10\xac\x02\x2a\x0d\x0a\x0b" + value
    assert next(tmp_path.iterdir()).read_bytes()[:-4].endswith(event)
    crc = 0xE3069283  # the published check value of CRC-32C
    masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32
    assert _with_checksum(b"123456789")[-4:] == struct.pack("<I", masked)


def test_the_old_backward_hook_shows_only_what_is_the_same_as_in_pytorch():
    layer, seen = nn.Linear(2, 1), []
    layer.register_backward_hook(lambda module, inputs, outputs: seen.extend([inputs, outputs]))
    (3 * layer(torch.ones(2))).backward()
    assert seen[1][0].tolist() == [3]
    with pytest.raises(NotImplementedError, match="register_full_backward_hook"):
        seen[0][0]


@pytest.mark.cuda
@pytest.mark.slow
def test_a_model_and_its_optimizer_move_to_a_gpu_and_through_a_file(tmp_path):
    weights = []
    for device in ("cpu", "cuda"):
        torch.manual_seed(0)
        model = nn.Linear(2, 3)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        model.to(device)
        for _ in range(2):
            logits = model(torch.eye(2, device=device))
            nn.CrossEntropyLoss()(logits, torch.arange(2, device=device)).backward()
            optimizer.step()
        torch.save(model.state_dict(), path := tmp_path / "model.pt")
        assert torch.load(path)["weight"].device == model.weight.device
        weights.append(torch.load(path, map_location="cpu")["weight"])
    torch.testing.assert_close(*weights)
