"""A tiny random GPT-2 in a folder. test_published.py has the real one."""

import json
import shutil

import numpy as np
import pytest

import minigrad as mg
from examples import gpt2, pretrained_gpt2
from examples.pretrained_gpt2 import main, read_text, tokenize, windows
from minigrad._base import dispatch
from tests.helpers import assert_close

TEXT = "A naïve café — 猫.\n\n  It's  open,\tisn't it? \n"


def tiny():
    model = gpt2.GPT2(gpt2.Config(257, 8, 16, n_layer=2, n_head=2, eos_token_id=256))
    for table in (model.wte, model.wpe):
        mg.nn.init.normal_(table.weight, std=0.1)
    return model.eval()


@pytest.fixture
def folder(tmp_path):
    pytest.importorskip("tokenizers")
    alphabet = map(chr, [*range(33, 127), *range(161, 173), *range(174, 324)])  # GPT-2's names for the bytes
    vocabulary = {token: i for i, token in enumerate([*alphabet, "<|endoftext|>"])}
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    parts = {
        "version": "1.0",
        "truncation": {"max_length": 2, "strategy": "LongestFirst", "stride": 0},
        "added_tokens": [],
        "pre_tokenizer": level,
        "decoder": level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }
    (path := tmp_path / "tokenizer.json").write_text(json.dumps(parts))
    pretrained_gpt2.save(tiny(), pretrained_gpt2.Tokenizer(path), tmp_path / "tiny")
    return tmp_path / "tiny"


def test_text_streams_in_whole_characters(folder):
    tokenizer = pretrained_gpt2.Tokenizer(folder / "tokenizer.json")
    assert list(tokenizer.stream(tokenizer.encode(TEXT).ids)) == list(TEXT)


@mg.no_grad()
def test_the_cache_changes_no_logit(device):
    model, tokens = tiny().to(device), mg.random.integers(256, size=(2, 8)).to(device)
    caches = [gpt2.Cache(8) for _ in model.h]
    parts = [model(tokens[:, start:end], caches) for start, end in [(0, 3), (3, 4), (4, 8)]]
    assert_close(mg.concatenate(parts, 1).numpy(), model(tokens).numpy(), 1e-5, 1e-6)
    with pytest.raises(ValueError, match="holds 8 tokens"):
        model(tokens[:, :1], caches)


@pytest.mark.parametrize("length", [0, 3, 8, 11])
def test_generating_goes_on_past_the_context(length):
    model, seen = tiny(), []
    tokens = list(gpt2.generate(model, range(length), 12, lambda logits: seen.append(logits) or len(seen)))
    assert tokens == list(range(1, 13))
    context = (list(range(length)) or [256])[-8:]
    for token, logits in zip(tokens, seen, strict=True):
        assert_close(logits, model(mg.tensor([context]))[0, -1].numpy(), 1e-5, 1e-6)
        context = [*context, token][-4 if len(context) == 8 else 0 :]
    assert list(gpt2.generate(model, [1], 5, lambda _: 256)) == []


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({"top_k": 0}, [1, 5, 3, 1]),
        ({"top_k": 2, "temperature": 0.5}, [0, 25, 9, 0]),
        ({"top_p": 0.7}, [0, 5, 3, 0]),
        ({"top_p": 1e-9}, [0, 1, 0, 0]),
    ],
)
def test_sampling(options, weights):
    sample, logits = gpt2.Sampler(**options), mg.log(mg.tensor([0.1, 0.5, 0.3, 0.1]))
    found = np.bincount([sample(logits) for _ in range(500)], minlength=4) / 500
    assert_close(found, np.divide(weights, sum(weights)), 0.3)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_text_as_editors_save_it(tmp_path, encoding, newline):
    (path := tmp_path / "text").write_bytes(("\ufeff" + TEXT.replace("\n", newline)).encode(encoding))
    assert read_text(path) == read_text(path, encoding) == TEXT


@pytest.mark.parametrize(
    ("raw", "message"),
    [(b"a\ncaf\xe9", "line 2 .* --encoding"), ("ab".encode("utf-16-le"), "NUL"), (b" \n", "has no text")],
)
def test_text_that_cannot_be_read(tmp_path, raw, message):
    (path := tmp_path / "text").write_bytes(raw)
    with pytest.raises(ValueError, match=message):
        read_text(path)


@pytest.mark.parametrize("count", [2, 4, 5, 6, 9, 11])
def test_windows_leave_no_token_out(count):
    inputs, targets = (x.numpy() for x in windows(np.arange(count), 4).tensors)
    assert (targets == inputs + 1).all()
    assert (set(targets.flat), len(targets)) == (set(range(1, count)), -(-(count - 1) // 4))


@pytest.mark.parametrize("text", ["ab", TEXT * 3])
@dispatch.settings(kernels=False)  # compiling them would take far longer than the test
def test_fine_tuning_saving_and_generating(folder, tmp_path, capsys, text):
    (tmp_path / "text").write_text(text, "utf-8")
    options = f"--model {folder} --output {tmp_path}/tuned --length 8 --epochs 3 --lr 0.01"
    main(["fine-tune", str(tmp_path / "text"), *options.split()])
    losses = []
    for source in (folder, tmp_path / "tuned"):
        model, tokenizer = pretrained_gpt2.load(str(source))
        batch = windows(tokenize(tokenizer, text), 8).tensors
        losses.append(mg.training.evaluate(model, gpt2.next_token_loss, [batch])["loss"])
    assert losses[1] < losses[0] - 0.3
    capsys.readouterr()
    for _ in range(2):
        main(["generate", "A long prompt", "--model", str(tmp_path / "tuned"), "--seed", "1"])
    out, err = capsys.readouterr()
    assert out.startswith("A long prompt")
    assert out[: len(out) // 2] * 2 == out
    assert "last 8 of the prompt's 13 tokens" in err


def test_bad_models_and_options_get_a_message(folder, tmp_path, capsys):
    def fails(message, *options, model=folder):
        with pytest.raises(SystemExit):
            main(["generate", "--model", str(model), *options])
        assert message in capsys.readouterr().err

    fails("temperature > 0", "--temperature", "0")
    fails("does not sample", "--greedy", "--top-k", "3")
    fails("neither a folder nor a name", model=tmp_path / "missing")
    fails("has no config.json", model=tmp_path)
    config = json.loads((folder / "config.json").read_text())
    for name, text, message in [
        ("config.json", "[1]", "not a JSON object"),
        ("config.json", json.dumps(config | {"model_type": "bert"}), "needs model_type 'gpt2'"),
        ("config.json", json.dumps(config | {"activation_function": "relu"}), "variant of GPT-2"),
        ("config.json", json.dumps(config | {"n_layer": 3}), "missing"),
        ("tokenizer.json", "{", "not a tokenizer"),
        ("model.safetensors", "junk", "model.safetensors"),
    ]:
        (shutil.copytree(folder, tmp_path / "bad", dirs_exist_ok=True) / name).write_text(text)
        fails(message, model=tmp_path / "bad")
