"""Ask SmolLM2 a question, or tune it on dialogues with LoRA. Needs the `examples` extra."""

from __future__ import annotations

import argparse
import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import minigrad as mg
import minigrad.nn.functional as F
from minigrad import Tensor, data, nn, optim

if TYPE_CHECKING or not __package__:
    import gpt2
    import hub
    import llama
    from pretrained_gpt2 import Tokenizer, read_text
else:
    from examples import gpt2, hub, llama
    from examples.pretrained_gpt2 import Tokenizer, read_text

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
DTYPES = ("float32", "bfloat16", "float16", "int8")
# Options in config.json that would make it another network.
ASSUMED = {
    "hidden_act": "silu",
    "attention_bias": False,
    "mlp_bias": False,
    "rope_type": "default",
    "rope_scaling": None,
}
# The published layers that read the same input are one layer here.
JOINED = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")}
ADAPTER_FILE, IGNORED = "adapter.safetensors", -100


def read_config(source: str) -> llama.Config:
    found = hub.read_config(source, model_type="llama")
    found = {"num_key_value_heads": found.get("num_attention_heads"), "tie_word_embeddings": False, **found}
    found = {"rope_theta": 10_000, "rms_norm_eps": 1e-6, **found, **(found.get("rope_parameters") or {})}
    config = llama.Config(
        **{f.name: found[f.name] for f in dataclasses.fields(llama.Config) if f.name in found}
    )
    assumed = ASSUMED | {"head_dim": config.head_dim}
    if others := {key: found[key] for key, value in assumed.items() if found.get(key, value) != value}:
        raise ValueError(f"{source} is a variant of Llama that this example does not build: {others}")
    return config


def read_weights(source: str) -> dict[str, Tensor]:
    weights = {key.removeprefix("model."): x for key, x in hub.read_weights(source).items()}
    for joined, parts in JOINED.items():
        for key in [key for key in weights if f".{parts[0]}." in key]:
            names = [key.replace(parts[0], part) for part in parts]
            if all(name in weights for name in names):  # if not, loading says what is missing
                weights[key.replace(parts[0], joined)] = mg.concatenate([weights.pop(name) for name in names])
    return weights


def load(source: str = MODEL, dtype: str = "float32", device: str = "cpu") -> tuple[llama.Llama, Tokenizer]:
    """The model and its tokenizer. No weight is drawn, and each is converted as the one before is freed."""
    config, tokenizer = read_config(source), Tokenizer(hub.fetch(source, "tokenizer.json"))
    model = nn.utils.skip_init(llama.Llama, config)
    model.load_state_dict(read_weights(source), assign=True)
    if dtype == "int8":
        nn.utils.quantize(model)
    model.to(device, "float32" if dtype == "int8" else dtype)
    if model.norm.weight.device.type == "cpu":  # which computes in float32, whatever the weights have
        for norm in (layer for layer in model.modules() if isinstance(layer, nn.RMSNorm)):
            norm.to(dtype="float32")
    return model.eval(), tokenizer


def load_adapters(model: llama.Llama, folder: Path) -> None:
    weights = mg.load(hub.fetch(str(folder), ADAPTER_FILE))
    llama.add_adapters(model, min([min(x.shape, default=1) for x in weights.values()], default=1))
    if weights.keys() != llama.adapters(model).keys():
        raise ValueError(f"{folder} does not hold adapters for this model")
    model.load_state_dict(weights, strict=False)


def ask(tokenizer: Tokenizer, question: str, system: str = SYSTEM) -> list[int]:
    """The tokens of a conversation, up to where the answer starts."""
    turns = f"<|im_start|>system\n{system}<|im_end|>\n<|im_start|>user\n{question}<|im_end|>\n"
    return list(tokenizer.encode(f"{turns}<|im_start|>assistant\n").ids)


def read_dialogues(path: Path) -> list[tuple[str, str]]:
    pairs = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        try:
            pairs += (
                [(json.loads(line)["prompt"] + "", json.loads(line)["response"] + "")] if line.strip() else []
            )
        except (KeyError, TypeError, ValueError):
            raise ValueError(
                f'line {number} of {path} is not like {{"prompt": "Hi", "response": "Hello"}}'
            ) from None
    return pairs


def padded(examples: list[tuple[list[int], list[int]]]) -> tuple[Tensor, Tensor]:
    """A batch of inputs and targets, from the tokens of questions and answers. Only answers are learned."""
    inputs = np.zeros((len(examples), max(len(q) + len(a) for q, a in examples) - 1), np.int64)
    targets = np.full_like(inputs, IGNORED)
    for row, (question, answer) in enumerate(examples):
        end = len(question) + len(answer) - 1
        inputs[row, :end], targets[row, len(question) - 1 : end] = question + answer[:-1], answer
    return mg.tensor(inputs), mg.tensor(targets)


def answer_loss(logits: Tensor, targets: Tensor) -> Tensor:
    rows = logits.reshape(-1, logits.shape[-1]).astype(mg.float32, copy=False)
    return F.cross_entropy(rows, targets.reshape(-1), ignore_index=IGNORED)


def fine_tune(
    model: llama.Llama, tokenizer: Tokenizer, dialogues: list[tuple[str, str]], epochs: int = 3,
    lr: float = 1e-3, batch_size: int = 4, system: str = SYSTEM,
) -> mg.training.History:  # fmt: skip
    """Train the adapters that the model has been given."""
    end = model.config.eos_token_id
    examples = [(ask(tokenizer, q, system), [*tokenizer.encode(a).ids, end]) for q, a in dialogues]
    batches: Any = data.DataLoader(examples, batch_size, shuffle=True, collate_fn=padded)
    optimizer = optim.AdamW(llama.adapters(model).values(), lr)
    return mg.fit(model, answer_loss, optimizer, batches, epochs, max_grad_norm=1.0)


def run_generate(args: argparse.Namespace) -> None:
    options = {k: value for k in ("temperature", "top_k", "top_p") if (value := getattr(args, k)) is not None}
    choose = gpt2.Sampler(**options) if options else gpt2.greedy
    model, tokenizer = load(args.model, args.dtype, args.device)
    if args.adapters:
        load_adapters(model, args.adapters)
    prompt = ask(tokenizer, args.prompt, args.system)
    for text in tokenizer.stream(llama.generate(model, prompt, args.tokens, choose, args.compile)):
        print(text, end="", flush=True)
    print()


def run_fine_tune(args: argparse.Namespace) -> None:
    dialogues = read_dialogues(args.file)
    model, tokenizer = load(args.model, args.dtype, args.device)
    hub.prepare(args.output)
    llama.add_adapters(model, args.rank)
    print(fine_tune(model, tokenizer, dialogues, args.epochs, args.lr, args.batch_size, args.system))
    mg.save(llama.adapters(model), args.output / ADAPTER_FILE)
    print(f"Saved. To use them, pass --adapters {args.output}")


def main(argv: list[str] | None = None) -> None:
    parser, generate, tune = hub.commands(__doc__, MODEL, "generate")
    for command in generate, tune:
        command.add_argument("--dtype", choices=DTYPES, default="float32", help="of the weights (float32)")
        command.add_argument("--system", default=SYSTEM, help="the instruction that starts a conversation")
    generate.set_defaults(run=run_generate)
    generate.add_argument("prompt")
    generate.add_argument("--adapters", type=Path, help="a folder that fine-tune wrote")
    generate.add_argument("--compile", action="store_true", help="start later, and then decode faster")
    generate.add_argument("--tokens", type=hub.count, default=200, help="the most to add (default 200)")
    for option, kind in {"--temperature": float, "--top-k": int, "--top-p": float}.items():
        generate.add_argument(option, type=kind, help="sample, instead of taking the likeliest token")
    tune.set_defaults(run=run_fine_tune, epochs=3, lr=1e-3, batch_size=4)
    tune.add_argument("file", type=Path, help='lines like {"prompt": "Hi", "response": "Hello"}')
    tune.add_argument("--rank", type=hub.count, default=8, help="of the adapters (default 8)")
    hub.run(parser, argv)


if __name__ == "__main__":
    main()
