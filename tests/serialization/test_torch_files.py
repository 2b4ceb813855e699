import argparse
import collections
import pickle
import random
import zipfile

import numpy as np
import pytest

import minigrad as mg
from minigrad._serialization import _pickles


@pytest.fixture(params=[(True, 2), (True, 5), (False, 2)], ids=["zip", "protocol 5", "old"])
def saved(request, torch, tmp_path):
    def save(state):
        zipped, protocol = request.param
        torch.save(state, tmp_path / "x.pt", pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
        return tmp_path / "x.pt"

    return save


def test_tensors_of_every_dtype_and_layout(saved, torch):
    x = torch.arange(24.0).reshape(2, 3, 4)
    names = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float64 complex64 complex128"
    tensors = [x.to(getattr(torch, name)) for name in names.split()]
    tensors += [x.permute(2, 0, 1), x, x[1, ::2, 1:], x[0, 1, 2], x[:0], x[0, 0].expand(3, 4), x[:1, :, None]]
    tensors += [(x * 1j).conj(), (x * 1j).conj().imag, torch.nn.Parameter(x + 1), torch.tensor(True)]
    for ours, theirs in zip(mg.load(saved(tensors)), tensors, strict=True):
        assert (ours.tolist(), ours.shape, f"torch.{ours.dtype}") == (
            theirs.tolist(),
            theirs.shape,
            str(theirs.dtype),
        )


def test_containers_and_ties(saved, torch):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    model[1].weight = model[0].weight
    plain = {(1, "é"): [None, True, 2**70, -0.5, 1j, b"\xff", b"", {1}, frozenset("a")], 3: (1, 2, 3, 4, ())}
    theirs = torch.Size([2]), torch.float16, torch.device("cuda", 1), collections.Counter([4, 4])
    state, row, *others = mg.load(saved([model.state_dict(), model[0].weight[0], plain, theirs]))
    assert others == [plain, ((2,), "float16", "cuda:1", {4: 2})]
    assert list(state) == list(model.state_dict()) and state["0.weight"] is state["1.weight"]
    row.detach()[...] = 9
    assert state["0.weight"].tolist() == model[0].weight.tolist()


def test_a_folder_of_pytorchs_weights(torch, tmp_path):
    torch.save({"w": torch.ones(2).to(torch.uint16)}, tmp_path / "pytorch_model.bin")
    assert mg.load(tmp_path)["w"].tolist() == [1, 1]


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_anything_else_is_refused_by_name_and_not_run(saved, torch, tmp_path):
    others = {
        "io.open": Touches(tmp_path / "ran"),
        "argparse.Namespace": argparse.Namespace(),
        "numpy": np.float64(1),
        "Linear|whole module": torch.nn.Linear(1, 1),
        "sparse": torch.eye(2).to_sparse(),
        "bare collections.OrderedDict": collections.OrderedDict,
    }
    for name, other in others.items():
        with pytest.raises(ValueError, match=name):
            mg.load(saved({"x": other}))
    assert not (tmp_path / "ran").exists()


def test_limits(saved, torch, monkeypatch):
    with pytest.raises(ValueError, match="would take more than the limit"):
        mg.load(saved(torch.ones(1).expand(1 << 40)))
    cycle, nested = [], []
    cycle.append(cycle)
    for _ in range(70):
        nested = [nested, nested]
    for state in cycle, nested:
        with pytest.raises(ValueError, match="limit of 64"):
            mg.load(saved(state))
    with pytest.raises(ValueError, match="tuple as a key"):
        mg.load(saved({((1,),): 0}))
    monkeypatch.setattr(_pickles, "MAX_OPCODES", 999)
    with pytest.raises(ValueError, match="limit of 999"):
        mg.load(saved(list(range(1000))))


def test_a_cut_file_is_refused(saved, torch):
    whole = (path := saved({"w": torch.arange(9.0)})).read_bytes()
    for size in range(0, len(whole), 7):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=r"x\.pt"):
            mg.load(path)


@pytest.mark.filterwarnings("ignore:invalid escape")
def test_a_damaged_pickle_loads_or_is_refused(torch, tmp_path):
    torch.save({"w": torch.ones(2, 3).T, "n": [1, {2}]}, path := tmp_path / "x.pt")
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    draw, refused = random.Random(0), 0
    for _ in range(300):
        damaged = bytearray(entries["x/data.pkl"])
        damaged[draw.randrange(len(damaged))] = draw.randrange(256)
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in (entries | {"x/data.pkl": bytes(damaged)}).items():
                archive.writestr(name, content)
        try:
            mg.load(path)
        except ValueError:
            refused += 1
    assert refused > 200


def test_other_archives_and_pickles_are_named(tmp_path):
    np.savez(tmp_path / "a.npz", np.ones(1))
    (tmp_path / "b").write_bytes(pickle.dumps([1]))
    for name, message in ("a.npz", "not one that torch.save wrote"), ("b", "torch.save did not write"):
        with pytest.raises(ValueError, match=message):
            mg.load(tmp_path / name)
