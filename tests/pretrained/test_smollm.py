"""A tiny random Llama that transformers wrote. test_published.py has the real one."""

import json
import shutil

import numpy as np
import pytest

import minigrad as mg
from examples import gpt2, llama, pretrained_smollm
from examples.pretrained_smollm import IGNORED, main, padded
from tests.helpers import assert_close
from tests.pretrained.test_gpt2 import folder as gpt2_folder  # noqa: F401

CONFIG = llama.Config(257, 16, 24, 2, 4, 2, max_position_embeddings=8, eos_token_id=256)


@mg.no_grad()
def test_the_cache_changes_no_logit(device):
    model, tokens = llama.Llama(CONFIG).to(device), mg.random.integers(256, size=(2, 8)).to(device)
    caches = [gpt2.Cache(8) for _ in model.layers]
    parts = [model(tokens[:, start:end], caches) for start, end in [(0, 3), (3, 4), (4, 8)]]
    assert_close(mg.concatenate(parts, 1).numpy(), model(tokens).numpy(), 1e-5, 1e-5)
    with pytest.raises(ValueError, match="holds 8 tokens"):
        model(tokens[:, :1], caches)


@pytest.mark.slow
@mg.no_grad()
def test_compiled_decoding_changes_no_logit_as_its_room_grows(device, monkeypatch):
    monkeypatch.setattr(llama.CompiledDecoder, "SMALLEST_ROOM", 4)
    model, tokens = llama.Llama(CONFIG).to(device), [5, 200, 31, 7, 7, 90, 0, 256]
    feed = llama.decoder(model, 8, compiled=True)
    logits = mg.stack([feed(tokens[:2]), *(feed([token]) for token in tokens[2:])])
    assert_close(logits.numpy(), model(mg.tensor([tokens], device=device))[0, 1:].numpy(), 1e-5, 1e-5)
    with pytest.raises(ValueError, match="holds 8 tokens"):
        feed([1])


def test_generating_ends_at_the_count_the_context_or_the_end_of_text():
    model = llama.Llama(CONFIG)
    assert [len(list(llama.generate(model, [1, 2, 3], n, lambda _: 7))) for n in (1, 4, 50)] == [1, 4, 6]
    assert list(llama.generate(model, [1], 5, lambda _: 256)) == []
    with pytest.raises(ValueError, match="1 to 8 tokens"):
        next(llama.generate(model, range(9)))


def test_only_answers_are_targets():
    inputs, targets = padded([([1, 2], [3, 4, 5]), ([6, 7, 8], [9])])
    assert inputs.tolist() == [[1, 2, 3, 4], [6, 7, 8, 0]]
    assert targets.tolist() == [[IGNORED, 3, 4, 5], [IGNORED, IGNORED, 9, IGNORED]]


@pytest.fixture(params=[True, False], ids=["tied", "untied"])
def published(request, torch, gpt2_folder, tmp_path):  # noqa: F811
    transformers = pytest.importorskip("transformers")
    options = {name: value for name, value in vars(CONFIG).items() if name != "rope_theta"}
    options |= {
        "tie_word_embeddings": request.param,
        "max_position_embeddings": 300,
        "initializer_range": 0.3,
    }
    torch.manual_seed(0)
    theirs = transformers.LlamaForCausalLM(transformers.LlamaConfig(**options)).eval()
    theirs.save_pretrained(tmp_path / "llama")
    shutil.copy(gpt2_folder / "tokenizer.json", tmp_path / "llama")
    return tmp_path / "llama", theirs


@pytest.mark.slow
def test_logits_match_transformers(published, torch):
    (folder, theirs), tokens = published, np.random.default_rng(0).integers(257, size=(2, 20))
    expected = theirs(torch.tensor(tokens)).logits.detach().numpy()
    assert_close(pretrained_smollm.load(str(folder))[0](mg.tensor(tokens)).numpy(), expected, 1e-4, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("published", [False], indirect=True)
@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
def test_adapters_learn_an_answer_and_are_saved(published, dtype, tmp_path, capsys):
    (file := tmp_path / "data.jsonl").write_text(json.dumps({"prompt": "Who?", "response": "Me"}) + "\n\n")
    common = ["--model", str(published[0]), "--dtype", dtype, "--system", "", "--seed", "0"]
    main(
        ["fine-tune", str(file), "--output", str(tmp_path / "out"), "--epochs", "60", "--lr", "0.02", *common]
    )
    capsys.readouterr()
    for options in [], ["--compile"]:
        main(["generate", "Who?", "--adapters", str(tmp_path / "out"), *common, *options])
        assert capsys.readouterr().out == "Me\n"


@pytest.mark.parametrize("line", ["[]", '{"prompt": "Hi"}', '{"prompt": 1, "response": ""}', "Hi"])
def test_a_bad_line_is_named(line, tmp_path):
    (file := tmp_path / "data.jsonl").write_text('{"prompt": "", "response": ""}\n' + line)
    with pytest.raises(ValueError, match="line 2 of"):
        pretrained_smollm.read_dialogues(file)


def test_another_network_is_refused(tmp_path):
    config = {"model_type": "llama", **vars(CONFIG), "rope_parameters": {"rope_type": "llama3"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match=r"variant of Llama.*llama3"):
        pretrained_smollm.load(str(tmp_path))
