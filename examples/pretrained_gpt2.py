"""Generate text with a published GPT-2, or fine-tune it on a text file. Needs the `examples` extra."""

from __future__ import annotations

import argparse
import codecs
import dataclasses
import json
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import minigrad as mg
from minigrad import Tensor, data, optim

if TYPE_CHECKING or not __package__:
    import gpt2
    import hub
else:
    from examples import gpt2, hub

MODEL = "distilbert/distilgpt2"
# Options in config.json that would make it another network.
ASSUMED = {
    "activation_function": "gelu_new",
    "add_cross_attention": False,
    "scale_attn_by_inverse_layer_idx": False,
    "scale_attn_weights": True,
    "tie_word_embeddings": True,
}
# UTF-32 comes first, since its mark begins as UTF-16's does.
BYTE_ORDER_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}


class Tokenizer:
    """A tokenizer.json, through the calls that tokenizers has both before and since its version 1."""

    def __init__(self, path: Path) -> None:
        import tokenizers

        self.source = path.read_bytes()
        try:
            whole = json.loads(self.source) | {"truncation": None, "padding": None}
            parsed: Any = tokenizers.Tokenizer.from_str(json.dumps(whole))
            ready = parsed.compile() if hasattr(parsed, "compile") else parsed
        except Exception as error:  # it raises nothing more exact
            raise ValueError(f"{path} is not a tokenizer: {error}") from None
        self.encode, self.decode = ready.encode, ready.decode

    def stream(self, tokens: Iterable[int]) -> Iterator[str]:
        """The text of `tokens` as they come. A character may take several."""
        waiting: list[int] = []
        for token in tokens:
            waiting.append(token)
            if not (text := self.decode(waiting, skip_special_tokens=False)).endswith("\ufffd"):
                waiting = []
                yield text

    def save(self, path: str) -> None:
        Path(path).write_bytes(self.source)


def transposed(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """The files hold linear layers as (inputs, outputs), and nn.Linear the other way round."""
    return {key: x.T if re.search(r"\.c_\w+\.weight$", key) else x for key, x in weights.items()}


def load(source: str = MODEL, device: str = "cpu") -> tuple[gpt2.GPT2, Tokenizer]:
    """The model, in evaluation mode, and its tokenizer."""
    config = hub.read_config(source, model_type="gpt2")
    if others := {key: config[key] for key, value in ASSUMED.items() if config.get(key, value) != value}:
        raise ValueError(f"{source} is a variant of GPT-2 that this example does not build: {others}")
    tokenizer = Tokenizer(hub.fetch(source, "tokenizer.json"))
    options = {f.name: config[f.name] for f in dataclasses.fields(gpt2.Config) if f.name in config}
    model = mg.nn.utils.skip_init(gpt2.GPT2, gpt2.Config(**options))
    # Some files also hold the causal masks, and the embedding table a second time.
    spare = re.compile(r"\.attn\.(masked_)?bias$|^lm_head\.")
    weights = transposed(hub.read_weights(source))
    model.load_state_dict(
        {k.removeprefix("transformer."): x for k, x in weights.items() if not spare.search(k)}
    )
    return model.to(device).eval(), tokenizer


def save(model: gpt2.GPT2, tokenizer: Any, folder: Path) -> None:
    """Write a folder that `load` reads, as does transformers."""
    config = {"model_type": "gpt2", "bos_token_id": model.config.eos_token_id, **vars(model.config)}
    hub.write(folder, config, {f"transformer.{k}": x for k, x in transposed(model.state_dict()).items()})
    tokenizer.save(str(folder / "tokenizer.json"))


def read_text(path: Path, encoding: str | None = None) -> str:
    """Without an `encoding`, the file's byte order mark decides, or else it must be UTF-8."""
    raw = path.read_bytes()
    encoding = encoding or next(
        (k for k, marks in BYTE_ORDER_MARKS.items() if raw.startswith(marks)), "utf-8"
    )
    fix = "save it as plain text in UTF-8, or name its encoding, as in --encoding"
    try:
        text = raw.decode(encoding)
    except LookupError:
        raise ValueError(f"there is no text encoding named {encoding!r}") from None
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} of {path} is not {encoding}: {fix} cp1252") from None
    if "\0" in text:
        raise ValueError(f"{path} has NUL characters, so it is not {encoding} text: {fix} utf-16-le")
    if not (text := text.removeprefix("\ufeff")).strip():
        raise ValueError(f"{path} has no text")
    return re.sub(r"\r\n?", "\n", text)


def tokenize(tokenizer: Any, text: str, piece: int = 100_000) -> Any:
    """A piece at a time, which bounds the tokenizer's memory. No token spans the end of a word."""
    pieces = re.finditer(rf".{{{piece},}}?(?<=\S)(?=[ \n])|.+", text, re.DOTALL)
    return np.concatenate([np.array(tokenizer.encode(found[0]).ids, np.int64) for found in pieces])


def windows(tokens: Any, length: int) -> data.TensorDataset:
    """Runs of `length` tokens, and the token after each. The last overlaps, so that none is left out."""
    if len(tokens) < 2:
        raise ValueError("the text is a single token, which leaves nothing to predict")
    length = min(length, len(tokens) - 1)
    starts = np.arange(0, len(tokens) - 1, length).clip(max=len(tokens) - 1 - length)
    runs = np.lib.stride_tricks.sliding_window_view(tokens, length + 1)[starts]
    return data.TensorDataset(runs[:, :-1], runs[:, 1:])


def fine_tune(
    model: gpt2.GPT2, tokens: Any, epochs: int = 1, lr: float = 5e-5, batch_size: int = 4, length: int = 128
) -> mg.training.History:
    if length > model.config.n_positions:
        raise ValueError(f"--length can be at most the context, {model.config.n_positions}, got {length}")
    held_out = min(len(tokens) // (10 * length), 32) * length
    training: Any = data.DataLoader(
        windows(tokens[: len(tokens) - held_out], length), batch_size, shuffle=True
    )
    # A text that is too short to spare a window is judged on itself.
    judged: Any = data.DataLoader(
        windows(tokens[-held_out - 1 :] if held_out else tokens, length), batch_size
    )
    before = mg.training.evaluate(model, gpt2.next_token_loss, judged)["loss"]
    print(f"{len(tokens):,} tokens. Loss on the {'held-out' if held_out else 'training'} text: {before:.4f}")
    optimizer = optim.AdamW(model.parameters(), lr)
    decay = optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, total_iters=epochs * len(training))
    return mg.fit(
        model,
        gpt2.next_token_loss,
        optimizer,
        training,
        epochs,
        validation=judged,
        schedule=decay,
        schedule_every="step",
        max_grad_norm=1.0,
    )


def run_generate(args: argparse.Namespace) -> None:
    options = {k: value for k in ("temperature", "top_k", "top_p") if (value := getattr(args, k)) is not None}
    if args.greedy and options:
        raise ValueError("--greedy does not sample, so it takes no --temperature, --top-k or --top-p")
    choose = gpt2.greedy if args.greedy else gpt2.Sampler(**options)
    model, tokenizer = load(args.model, args.device)
    prompt = tokenizer.encode(args.prompt).ids
    if len(prompt) > (limit := model.config.n_positions):
        print(f"the model sees the last {limit} of the prompt's {len(prompt)} tokens", file=sys.stderr)
    print(args.prompt, end="", flush=True)
    for text in tokenizer.stream(gpt2.generate(model, prompt, args.tokens, choose)):
        print(text, end="", flush=True)
    print()


def run_fine_tune(args: argparse.Namespace) -> None:
    text = read_text(args.file, args.encoding)
    model, tokenizer = load(args.model, args.device)
    hub.prepare(args.output)
    print(fine_tune(model, tokenize(tokenizer, text), args.epochs, args.lr, args.batch_size, args.length))
    save(model, tokenizer, args.output)
    print(f"Saved. To use it, pass --model {args.output}")


def main(argv: list[str] | None = None) -> None:
    parser, generate, tune = hub.commands(__doc__, MODEL, "generate")
    generate.set_defaults(run=run_generate)
    generate.add_argument("prompt", nargs="?", default="")
    generate.add_argument("--tokens", type=hub.count, default=50, help="the most to add (default 50)")
    generate.add_argument("--greedy", action="store_true", help="always take the likeliest token")
    generate.add_argument("--temperature", type=float, help="default 1")
    generate.add_argument("--top-k", type=int, help="default 50; 0 for all")
    generate.add_argument("--top-p", type=float, help="default 1")
    tune.set_defaults(run=run_fine_tune, epochs=1, lr=5e-5, batch_size=4)
    tune.add_argument("file", type=Path)
    tune.add_argument("--encoding", help="needed unless the file is UTF-8 or has a byte order mark")
    tune.add_argument("--length", type=hub.count, default=128, help="tokens in a window (default 128)")
    hub.run(parser, argv)


if __name__ == "__main__":
    main()
