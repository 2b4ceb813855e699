"""Time SmolLM2-135M decoding in float32, bfloat16 and int8, beside transformers on PyTorch eager.

Needs the `examples` extra, torch and transformers. Each framework has a process of its own, in which its
models take turns. A token's time is the median of 64, after a prompt of 64. Perplexity is on the first
1,024 tokens of Python's licence. With 16-bit weights our activations are float32, and PyTorch's have 16 bits.
"""

from __future__ import annotations

import argparse
import importlib
import itertools
import json
import math
import os
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

sys.path.append(str(Path(__file__).parent.parent / "examples"))

import gpt2
import hub
import llama
import pretrained_gpt2
import pretrained_smollm

import minigrad as mg
from minigrad.opperf._machine import describe_machine

DTYPES = ("float32", "bfloat16", "int8")
PROMPT, TURN = 64, 8  # tokens
Predict = Callable[[list[int]], int]


def text_tokens(count: int) -> list[int]:
    licence = Path(os.__file__).with_name("LICENSE.txt")
    if not licence.exists():  # Windows keeps it a folder higher
        licence = licence.parent.parent / licence.name
    tokenizer = pretrained_gpt2.Tokenizer(hub.fetch(pretrained_smollm.MODEL, "tokenizer.json"))
    return list(tokenizer.encode(" ".join(licence.read_text("utf-8").split())).ids[:count])


class Ours:
    modes = ("eager", "compiled")

    def __init__(self, dtype: str) -> None:
        self.model = pretrained_smollm.load(dtype=dtype)[0]

    def start(self, capacity: int, mode: str) -> Predict:
        feed = llama.decoder(self.model, capacity, mode == "compiled")
        return lambda tokens: gpt2.greedy(feed(tokens))

    def logits(self, tokens: list[int]) -> Any:
        return self.model(mg.tensor([tokens]))[0].astype(mg.float32).numpy()


class Theirs:
    """Its int8 is `quantize_dynamic`, which also rounds the activations and leaves the embedding alone."""

    modes = ("eager",)

    def __init__(self, dtype: str) -> None:
        torch, transformers = map(importlib.import_module, ("torch", "transformers"))
        transformers.logging.disable_progress_bar()
        folder = hub.fetch(pretrained_smollm.MODEL, "config.json").parent
        loaded = transformers.LlamaForCausalLM.from_pretrained(folder, dtype=dtype.replace("int8", "float32"))
        self.torch, self.model = torch, loaded.eval().requires_grad_(False)
        self.new_cache = transformers.DynamicCache
        if dtype == "int8":
            layers = {torch.nn.Linear: torch.ao.quantization.per_channel_dynamic_qconfig}
            with warnings.catch_warnings(action="ignore"):
                torch.ao.quantization.quantize_dynamic(self.model, layers, inplace=True)

    def start(self, capacity: int, mode: str) -> Predict:
        cache = self.new_cache(config=self.model.config)

        def predict(tokens: list[int]) -> int:
            with self.torch.inference_mode():
                result = self.model(
                    self.torch.tensor([tokens]), cache=cache, use_cache=True, logits_to_keep=1
                )
            assert cache.get_seq_length(), "this version of transformers takes its cache by another name"
            return int(result.logits.argmax())

        return predict


def timed(work: Callable[..., Any], *args: Any) -> float:
    start = time.perf_counter()
    work(*args)
    return time.perf_counter() - start


def copy_bandwidth() -> float:
    """The bytes read and written in a second, when every thread copies its part of 512 MB."""
    source, threads = np.ones(1 << 27, np.float32), mg.get_num_threads()
    parts = np.array_split(np.ones_like(source), threads), np.array_split(source, threads)
    with ThreadPoolExecutor(threads) as pool:
        return 2 * source.nbytes / min(timed(lambda: list(pool.map(np.copyto, *parts))) for _ in range(5))


def perplexity(logits: Any, tokens: list[int]) -> float:
    return math.exp(gpt2.next_token_loss(mg.asarray(logits[:-1]), mg.tensor(tokens[1:])).item())


@mg.no_grad()
def measure(framework: str, count: int, judged: int) -> dict[str, dict[str, float]]:
    sides: dict[str, Any] = {dtype: (Ours if framework == "minigrad" else Theirs)(dtype) for dtype in DTYPES}
    tokens, decoders = text_tokens(max(PROMPT + count, judged)), {}
    results: dict[str, dict[str, float]] = {dtype: {} for dtype in DTYPES}
    for dtype, side in sides.items():
        side.start(PROMPT, "eager")(tokens[:PROMPT])
        for mode in side.modes:
            predict = decoders[dtype, mode] = side.start(PROMPT + count, mode)
            results[dtype].setdefault("prompt", timed(predict, tokens[:PROMPT]))
    times: dict[tuple[str, str], list[float]] = {key: [] for key in decoders}
    for first in range(PROMPT, PROMPT + count, TURN):
        for key, predict in decoders.items():
            times[key] += [timed(predict, [token]) for token in tokens[first : first + TURN]]
    for dtype, side in sides.items():
        results[dtype] |= {mode: statistics.median(times[dtype, mode]) for mode in side.modes}
        results[dtype]["start"] = sum(times[dtype, side.modes[-1]][:2])
        if isinstance(side, Ours):
            results[dtype]["bytes"] = sum(x.nbytes for x in (*side.model.parameters(), *side.model.buffers()))
            results[dtype]["perplexity"] = perplexity(side.logits(tokens[:judged]), tokens[:judged])
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=hub.count, default=8, help=f"of {TURN} tokens, for each model")
    parser.add_argument("--judged", type=hub.count, default=1024, help="the tokens that perplexity is over")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        print(json.dumps(measure(args.worker, TURN * args.turns, max(args.judged, 2))))
        return
    command = [sys.executable, __file__, *sys.argv[1:], "--worker"]
    ours, theirs = (json.loads(subprocess.check_output([*command, name])) for name in ("minigrad", "torch"))
    machine, bandwidth, wide = describe_machine("cpu"), copy_bandwidth(), ours["float32"]
    print(
        f"{machine['cpu']}, {machine['threads']} threads. A copy moves {bandwidth / 1e9:.1f} GB/s, half read "
        "and half written.\nA token's traffic counts only the weights, which it reads once.\n\n"
        "| Weights | Decoding | A token | Over float32 | Traffic | Of a copy's | PyTorch eager "
        "| Speed ratio |\n|---|---|" + "--:|" * 6
    )
    for mode, dtype in itertools.product(Ours.modes, DTYPES):
        own, other = ours[dtype][mode], theirs[dtype]["eager"]
        rate = ours[dtype]["bytes"] / own
        print(
            f"| {dtype} | {mode} | {own * 1e3:.1f} ms | {wide[mode] / own:.2f}x | {rate / 1e9:.1f} GB/s "
            f"| {rate / bandwidth:.0%} | {other * 1e3:.1f} ms | {other / own:.2f}x |"
        )
    print(
        f"\n| Weights | Perplexity | {PROMPT} tokens of prompt | PyTorch's | Compiling |\n|---|" + "--:|" * 4
    )
    for dtype, found in ours.items():
        print(
            f"| {dtype} | {found['perplexity']:.2f} ({found['perplexity'] / wide['perplexity'] - 1:+.1%}) "
            f"| {found['prompt'] * 1e3:.0f} ms | {theirs[dtype]['prompt'] * 1e3:.0f} ms "
            f"| {found['start']:.1f} s |"
        )


if __name__ == "__main__":
    main()
