import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import minigrad as mg

INDEX = "model.safetensors.index.json"
FIRST, SECOND = (f"model-0000{n}-of-00002.safetensors" for n in (1, 2))
PLACES = {"a": FIRST, "b": SECOND, "c": FIRST}


def put(path, names):
    save_file({name: np.full(1, ord(name)) for name in names}, path)


def index(folder, places):
    (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": places}))


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    put(folder / FIRST, "ac")
    put(tmp_path / "blob", "b")
    (folder / SECOND).symlink_to("../blob")  # as in the Hub's cache
    index(folder, PLACES)
    return folder


def test_a_folder_or_its_index(folder, device):
    put(folder / "consolidated.safetensors", "z")
    for path in (folder, f"{folder}/", folder / INDEX):
        state = mg.load(path, device)
        assert {name: x.item() for name, x in state.items()} == {"a": 97, "b": 98, "c": 99}
        assert state["b"].device == device


@pytest.mark.parametrize("name", ["model.safetensors", "adapter_model.safetensors"])
def test_a_folder_with_one_file(tmp_path, name):
    with pytest.raises(FileNotFoundError, match="no safetensors file"):
        mg.load(tmp_path)
    put(tmp_path / name, "a")
    assert list(mg.load(tmp_path)) == ["a"]


def test_a_saved_file_may_have_any_name(tmp_path):
    mg.save([1], tmp_path / "state.json")
    assert mg.load(tmp_path / "state.json") == [1]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: (f / SECOND).unlink(), f"1 of its 2 shards are missing: .*{SECOND}"),
        (lambda f: (f / INDEX).unlink(), f"shards, but no {INDEX}"),
        (lambda f: (f / FIRST).write_bytes(b""), f"{FIRST}: the file is empty"),
        (lambda f: put(f / SECOND, "ab"), "'a' is in both"),
        (lambda f: put(f / FIRST, "a"), "lacks 'c'"),
        (lambda f: put(f / "model.safetensors", "a"), "name the file"),
        (lambda f: mg.save([], f / FIRST), "not a dict"),
        (lambda f: index(f, PLACES | {"b": "../blob"}), "not inside"),
        (lambda f: index(f, PLACES | {"b": "..\\blob"}), "not inside"),
        (lambda f: index(f, PLACES | {"b": str(f.parent / "blob")}), "not inside"),
        (lambda f: index(f, {"a": 1}), "weight_map"),
        (lambda f: (f / INDEX).write_text('{"weight_map": {"a": "x", "a": "y"}}'), "'a' twice"),
        (lambda f: (f / INDEX).write_text("{"), "not an index"),
    ],
)
def test_a_bad_folder_is_explained(folder, spoil, message):
    spoil(folder)
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        mg.load(folder)


@pytest.mark.slow
def test_the_shards_that_transformers_writes(tmp_path, torch):
    transformers = pytest.importorskip("transformers")
    model = transformers.GPT2Model(transformers.GPT2Config(vocab_size=9, n_embd=8, n_layer=1, n_head=1))
    model.bfloat16().save_pretrained(tmp_path, max_shard_size=1000)
    assert (tmp_path / INDEX).exists()
    expected = {name: x.tolist() for name, x in model.state_dict().items()}
    assert {name: x.astype(float).tolist() for name, x in mg.load(tmp_path).items()} == expected
