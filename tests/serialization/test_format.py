import io
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

import minigrad as mg
from minigrad._serialization import _container
from tests.helpers import ROOT

DTYPES = [*"?bBhHiIlLqefdFD", mg.bfloat16]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.safetensors"


def exactly(x):
    """A form in which equal means the same types, order and bits."""
    if isinstance(x, mg.Tensor | np.ndarray | np.generic):
        return type(x).__name__, x.dtype.name, x.shape, x.tobytes()
    if isinstance(x, dict | list | tuple):
        return type(x), [exactly(item) for item in (x.items() if isinstance(x, dict) else x)]
    return type(x), hex(x) if type(x) is int else repr(x)


def reloaded(state, path, **options):
    mg.save(state, path)
    return mg.load(path, **options)


def golden_state():
    tied = mg.tensor([[1, -2.5]], mg.float32)
    return {
        "model": {
            "a": tied,
            "b": tied,
            "half": mg.tensor(1.5, mg.bfloat16),
            "none": mg.zeros((0, 2), mg.int8),
        },
        7: [None, True, -3, -(2**70), 1.0, -0.0, np.inf, -np.inf, np.nan, 1 - 2j, "é", (), {}],
        "numpy": (np.float64(0.1), np.array([True, False]), np.array([1j]), np.complex64(2j)),
    }


def test_a_version_1_file_opens():
    """The file stands for those that users hold, so it is never written again."""
    state = mg.load(Path(__file__).with_name("version1.safetensors"))
    long = state.pop("long")
    assert exactly(state) == exactly(golden_state())
    assert state["model"]["a"] is state["model"]["b"]
    assert [(x.dtype, x.tolist()) for x in long] == [(np.longdouble, [-6]), (np.clongdouble, [0.5 + 3j])]


TEXT = st.lists(st.sampled_from('a.~"\\\0é😀'), max_size=3).map("".join)
KEYS = st.sampled_from(["", "a", "a.a", "a~", "0", 0, "__metadata__", "tensor", "\ud800", 2**80]) | TEXT
LEAVES = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.complex_numbers()
    | TEXT
    | st.floats().map(mg.tensor)
    | st.floats(width=32).map(np.float32)
    | st.integers(0, 3).map(np.arange)
)
TREES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(KEYS, inner),
    max_leaves=10,
)


@given(TREES)
def test_any_tree_comes_back_exactly(tmp_path_factory, tree):
    assert exactly(reloaded(tree, tmp_path_factory.getbasetemp() / "tree")) == exactly(tree)


def test_awkward_names_and_numbers(path):
    a, b, c, d, e = map(mg.tensor, range(5))
    state = {"a.a": a, "a": {"a": b}, "__metadata__": c, "\ud800": d, "": e, "big": 10**5000}
    assert exactly(reloaded(state, path)) == exactly(state)


def test_every_dtype_and_layout(path, device):
    tensors = [mg.arange(6, device=device).reshape(2, 3).astype(dtype) for dtype in DTYPES]
    state = [[x, x.T, x[:, ::-2], x[0, ::2], x[1, 1], x[:0], mg.broadcast_to(x[0, 1], 3)] for x in tensors]
    loaded = reloaded(state, path, device=device)
    assert exactly(loaded) == exactly(state)
    assert mg.load(path)[0][0].device == "cpu"
    for x in (x for row in loaded for x in row):
        assert x.device == device
        x[...] = 1


def test_long_doubles_and_foreign_byte_order(path):
    limits = np.finfo(np.longdouble)
    values = np.array([1 + limits.eps, limits.max, limits.smallest_subnormal, -0.0, -np.inf, np.nan], "g")
    state = [values, values[0], values.astype("G"), np.array([1, 2], ">i4"), np.array([1 + 2j], ">c16")]
    loaded = reloaded(state, path)
    for got, expected in zip(loaded, state, strict=True):
        np.testing.assert_array_equal(got, expected)
        assert got.dtype.char == expected.dtype.char
    assert np.signbit(loaded[0][3])


def test_ties_are_stored_once(path, device):
    model = mg.nn.Sequential(mg.nn.Linear(40, 40, bias=False), mg.nn.Linear(40, 40, bias=False)).to(device)
    model[1].weight = model[0].weight
    for state in (
        model.state_dict(),
        {k: p.detach() for k, p in model.named_parameters(remove_duplicate=False)},
    ):
        loaded = reloaded(state, path, device=device)
        assert loaded["0.weight"] is loaded["1.weight"]
        assert path.stat().st_size < 1.1 * model[0].weight.nbytes
        model.load_state_dict(loaded)


def test_other_libraries_read_ours_and_we_theirs(path, torch):
    import safetensors.torch

    weights = {"0.weight": mg.tensor([[1, 2.5]], mg.bfloat16), "b": mg.tensor([True]), "n": mg.tensor(3)}
    mg.save(weights, path)
    theirs = safetensors.torch.load(path.read_bytes())
    assert {k: v.tolist() for k, v in theirs.items()} == {k: v.tolist() for k, v in weights.items()}
    safetensors.torch.save_file(theirs, path, {"format": "pt"})
    assert exactly(sorted(mg.load(path).items())) == exactly(sorted(weights.items()))
    safetensors.torch.save_file({"w": torch.zeros(2, dtype=torch.float8_e5m2)}, path)
    with pytest.raises(ValueError, match="'w' has dtype F8_E5M2"):
        mg.load(path)


def test_a_header_whose_length_looks_like_a_pickle(path):
    path.write_bytes((0x280).to_bytes(8, "little") + b"{}".ljust(0x280))
    assert mg.load(path) == {}


def test_loaded_values_outlive_the_file(path):
    loaded = reloaded(mg.ones(5000), path)
    path.write_bytes(bytes(path.stat().st_size))
    assert loaded.sum() == 5000


def with_tree(tree, version="1", **arrays):
    return safetensors.numpy.save(arrays, {"minigrad.version": version, "minigrad.tree": tree})


def with_header(header):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text


BAD_FILES = {
    "empty": b"",
    "a pickle": pickle.dumps({"a": 1}),
    "HTML": b"\n<!DOCTYPE html><title>Sign in</title>",
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
    "limit is 100,000,000": (2**40).to_bytes(8, "little") + b"{}",
    "truncated": (9999).to_bytes(8, "little") + b"{}",
    "not JSON": bytes(64),
    "damaged or truncated": with_header(
        {"a": {"dtype": "F32", "shape": [2**40], "data_offsets": [0, 2**42]}}
    ),
    "damaged or": with_header(b'{"a":' + b"[" * 50_000),
    "version 3, and this minigrad reads up to 2": with_tree("?", "3"),
    "checksum does not match": with_tree("0", "2"),
    "version is 'x'": with_tree("0", "x"),
    "limit of 64": with_tree("[" * 65 + "]" * 65),
    "deeper than the limit": with_tree("[" * 50_000),
    "unknown node": with_tree('{"set":[]}'),
    "not a key and a value": with_tree('{"dict":[[[],1]]}'),
    "refers to 'w'": with_tree('{"tensor":"w"}'),
    "no place for": with_tree("0", w=np.ones(1)),
    "cannot hold": with_tree('{"tensor":"w","dtype":"complex128"}', w=np.ones(3)),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_bad_files_are_explained(message, path):
    path.write_bytes(BAD_FILES[message])
    with pytest.raises(ValueError, match=rf"state\.safetensors: .*{message}"):
        mg.load(path)


def test_a_cut_file_is_refused(path):
    mg.save(golden_state(), path)
    data = path.read_bytes()
    for at in range(0, len(data), 3):
        path.write_bytes(data[:at])
        with pytest.raises(ValueError, match=r"empty|truncated"):
            mg.load(path)


@pytest.mark.parametrize("step", [149, pytest.param(5, marks=pytest.mark.slow)])
def test_any_flipped_bit_is_refused(path, step):
    mg.save(golden_state() | {"é": mg.ones(1)}, path)
    data = path.read_bytes()
    for at, bit in (divmod(n, 8) for n in range(0, 8 * len(data), step)):
        path.write_bytes(data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :])
        with pytest.raises(ValueError, match=r"state\.safetensors"):
            mg.load(path)


def test_a_tensor_that_changes_during_a_save_leaves_the_old_file(path, monkeypatch):
    mg.save("old", path)
    values, write = np.zeros(2), _container.write
    monkeypatch.setattr(_container, "write", lambda *args: (values.fill(1), write(*args)))
    with pytest.raises(RuntimeError, match="changed while"):
        mg.save(values, path)
    assert mg.load(path) == "old"


@pytest.mark.slow
def test_bfloat16_opens_in_a_new_process(path):
    mg.save(mg.tensor([1.5, -2], mg.bfloat16), path)
    code = "import sys, minigrad as mg; assert mg.load(sys.argv[1]).astype(float).tolist() == [1.5, -2]"
    subprocess.run([sys.executable, "-c", code, path], cwd=ROOT, check=True)


def test_pytorchs_tensors_are_saved(path, torch):
    x = torch.nn.Parameter(torch.tensor([[1.5, -2], [3, 4]]).bfloat16())
    z = torch.tensor([1 + 2j])
    state = [x, x.detach(), x.T, x[0, 1], z, z.conj(), torch.tensor(3)]
    loaded = reloaded(state, path)
    assert [(f"torch.{x.dtype}", x.tolist()) for x in loaded] == [(str(x.dtype), x.tolist()) for x in state]
    assert loaded[0] is loaded[1]
    for bad in (z.to_sparse(), torch.zeros(1, dtype=torch.float8_e5m2), torch.zeros(1, device="meta")):
        with pytest.raises(TypeError, match=r"state\['w'\] is a PyTorch tensor"):
            mg.save({"w": bad}, path)


def test_what_cannot_be_saved_is_named_and_leaves_the_old_file(path, monkeypatch):
    deep = []
    for _ in range(63):
        deep = [deep]
    assert reloaded(deep, path) == deep
    monkeypatch.setattr(_container, "MAX_HEADER", 5000)
    for state, error, message in [
        ({"net": [mg.nn.ReLU()]}, TypeError, r"state\['net'\]\[0\] is a ReLU.*state_dict"),
        ({1.5: 0}, TypeError, "keys must be"),
        (np.array([None]), TypeError, "dtype object"),
        ([deep], ValueError, "limit of 64"),
        ("x" * 5000, ValueError, "limit is 5,000"),
    ]:
        with pytest.raises(error, match=message):
            mg.save(state, path)
    with pytest.raises(TypeError, match="name of a file"):
        mg.save({}, io.BytesIO())
    assert mg.load(path) == deep
