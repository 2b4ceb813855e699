"""Llama, the network of SmolLM2 and many others, with a key-value cache and low-rank adapters."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

import minigrad as mg
import minigrad.nn.functional as F
from minigrad import Tensor, nn

if TYPE_CHECKING or not __package__:
    from gpt2 import Cache, greedy
else:
    from examples.gpt2 import Cache, greedy

Mix = Callable[[Tensor, Tensor, Tensor], Any]  # attention, of queries, keys and values


@dataclasses.dataclass
class Config:
    vocab_size: int = 49152
    hidden_size: int = 576
    intermediate_size: int = 1536
    num_hidden_layers: int = 30
    num_attention_heads: int = 9
    num_key_value_heads: int = 3
    max_position_embeddings: int = 8192
    rms_norm_eps: float = 1e-5
    rope_theta: float = 100_000
    tie_word_embeddings: bool = True
    eos_token_id: int = 2

    @property
    def head_dim(self) -> int:
        return self.hidden_size // self.num_attention_heads


def attend(q: Tensor, k: Tensor, v: Tensor, cache: Cache | None = None) -> Any:
    """Each query sees the keys in the cache, and the new ones up to its own."""
    if cache is not None:
        k, v = cache.extend(k, v)
    steps, past = q.shape[2], k.shape[2] - q.shape[2]
    # `is_causal` would line the queries up with the first keys. After a cache they are the last.
    mask = mg.tri(steps, past + steps, past, bool, device=q.device) if past and steps > 1 else None
    return F.scaled_dot_product_attention(q, k, v, mask, is_causal=not past, enable_gqa=True)


class Attention(nn.Module):
    """One layer gives the queries, keys and values. Heads of queries share those of the others, in groups."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.heads, self.shared = config.num_attention_heads, config.num_key_value_heads
        width = config.hidden_size
        self.qkv_proj: nn.Module = nn.Linear(
            width, (self.heads + 2 * self.shared) * config.head_dim, bias=False
        )
        self.o_proj: nn.Module = nn.Linear(width, width, bias=False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, mix: Mix) -> Any:
        (batch, steps, _), turned = x.shape, self.heads + self.shared
        qkv = self.qkv_proj(x).reshape(batch, steps, turned + self.shared, -1).swapaxes(1, 2)
        halves = qkv[:, :turned].reshape(batch, turned, steps, 2, -1)
        qk = (halves * cos + halves[..., ::-1, :] * sin).reshape(batch, turned, steps, -1)
        y = mix(qk[:, : self.heads], qk[:, self.heads :], qkv[:, turned:])
        return self.o_proj(y.swapaxes(1, 2).reshape(x.shape))


class FeedForward(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.inner = config.intermediate_size
        self.gate_up_proj = nn.Linear(config.hidden_size, 2 * self.inner, bias=False)
        self.down_proj = nn.Linear(self.inner, config.hidden_size, bias=False)

    def forward(self, x: Tensor) -> Any:
        both = self.gate_up_proj(x)
        return self.down_proj(F.silu(both[..., : self.inner]) * both[..., self.inner :])


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.input_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.self_attn = Attention(config)
        self.post_attention_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.mlp = FeedForward(config)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, mix: Mix) -> Any:
        x = x + self.self_attn(self.input_layernorm(x), cos, sin, mix)
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = [Block(config) for _ in range(config.num_hidden_layers)]
        self.norm: Any = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        if config.tie_word_embeddings:
            self.lm_head.weight = self.embed_tokens.weight

    def rotation(self, start: int, end: int) -> tuple[Tensor, Tensor]:
        """For each position, the cosines and signed sines that turn feature `i` of a head with `i + half`."""
        config, like = self.config, self.norm.weight
        if end > config.max_position_embeddings:
            raise ValueError(f"Llama: the context holds {config.max_position_embeddings} tokens, got {end}")
        speeds = config.rope_theta ** -np.linspace(0, 1, config.head_dim // 2, endpoint=False)
        angles = np.arange(start, end)[:, None, None] * np.stack([-speeds, speeds])
        cos, sin = (mg.tensor(f(angles), like.dtype, device=like.device) for f in (np.cos, np.sin))
        return cos, sin

    def run_layers(self, tokens: Tensor, cos: Tensor, sin: Tensor, mixes: Sequence[Mix]) -> Any:
        """Activations have the norms' dtype, which may be wider than that of the other weights."""
        x = self.embed_tokens(tokens).astype(cos.dtype, copy=False)
        for block, mix in zip(self.layers, mixes, strict=True):
            x = block(x, cos, sin, mix)
        return self.norm(x)

    def features(self, tokens: Tensor, caches: Sequence[Cache] | None = None) -> Any:
        """A vector for each of (batch, steps) tokens, which follow those in the caches."""
        start = caches[0].length if caches else 0
        mixes = [partial(attend, cache=caches[i] if caches else None) for i in range(len(self.layers))]
        return self.run_layers(tokens, *self.rotation(start, start + tokens.shape[1]), mixes)

    def forward(self, tokens: Tensor, caches: Sequence[Cache] | None = None) -> Any:
        """After each token, the logits of the next."""
        return self.lm_head(self.features(tokens, caches))

    def next_logits(self, tokens: Tensor, caches: Sequence[Cache]) -> Any:
        """The logits after the last token alone."""
        return self.lm_head(self.features(tokens, caches)[:, -1])


class CompiledDecoder:
    """Goes on from the `caches` a token at a time, with each step as one compiled program.

    Its shapes stay the same until the room for keys and values is full, and then that doubles.
    """

    SMALLEST_ROOM = 128

    def __init__(self, model: Llama, caches: Sequence[Cache]) -> None:
        self.model, self.length = model, caches[0].length
        self.past = mg.stack([mg.stack([x.keys, x.values])[..., : self.length, :] for x in caches])
        self.step = mg.compile(self._step, pure=True)
        self._grow()

    def _grow(self) -> None:
        old, room = self.past, max(self.SMALLEST_ROOM, 1 << self.length.bit_length())
        self.past = mg.zeros_like(old, shape=(*old.shape[:-2], room, old.shape[-1]))
        self.past[..., : self.length, :] = old

    def _step(self, tokens: Tensor, cos: Tensor, sin: Tensor, past: Tensor, length: Tensor) -> Any:
        """A write would split the program, so the new keys and values are returned with the logits."""
        filled, new = mg.arange(past.shape[-2], device=past.device) < length, []

        def mix(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Any:
            new.append(mg.stack([k, v]))
            groups = q.reshape(*k.shape[:2], -1, q.shape[3]) * q.shape[3] ** -0.5
            scores = mg.where(filled, groups @ past[layer, 0].mT, -math.inf)
            weights = F.softmax(mg.concatenate([scores, groups @ k.mT], -1), -1)
            return (weights[..., :-1] @ past[layer, 1] + weights[..., -1:] * v).reshape(q.shape)

        x = self.model.run_layers(tokens, cos, sin, [partial(mix, i) for i in range(len(past))])
        return self.model.lm_head(x[:, -1]), mg.stack(new)

    def __call__(self, tokens: Tensor) -> Any:
        """The logits after (batch, 1) more tokens."""
        if (at := self.length) == self.past.shape[-2]:
            self._grow()
        length = mg.tensor(at, device=tokens.device)
        logits, new = self.step(tokens, *self.model.rotation(at, at + 1), self.past, length)
        self.past[..., at : at + 1, :], self.length = new, at + 1
        return logits


class LoRA(nn.Module):
    """A frozen layer plus a trained product of low rank, which starts as zero and stays in float32."""

    def __init__(self, base: Any, rank: int) -> None:
        super().__init__()
        self.base, place = base, {"device": base.weight.device}
        self.down = nn.Linear(base.in_features, rank, bias=False, **place)
        self.up = nn.Linear(rank, base.out_features, bias=False, **place)
        nn.init.zeros_(self.up.weight)

    def forward(self, x: Tensor) -> Any:
        return self.base(x) + self.up(self.down(x)).astype(x.dtype, copy=False)


def add_adapters(model: Llama, rank: int) -> None:
    """Freeze the model, and give the layers of its attention an adapter each."""
    model.requires_grad_(False)
    for attention in (block.self_attn for block in model.layers):
        attention.qkv_proj, attention.o_proj = LoRA(attention.qkv_proj, rank), LoRA(attention.o_proj, rank)


def adapters(model: Llama) -> dict[str, Tensor]:
    return {name: x for name, x in model.named_parameters() if name.endswith((".down.weight", ".up.weight"))}


def decoder(model: Llama, capacity: int, compiled: bool = False) -> Callable[[Sequence[int]], Tensor]:
    """A function that takes a prompt, and from then on single tokens, and gives the logits of the next."""
    caches, device = [Cache(capacity) for _ in model.layers], model.norm.weight.device
    step: Callable[[Tensor], Any] = partial(model.next_logits, caches=caches)

    @mg.no_grad()
    def feed(tokens: Sequence[int]) -> Tensor:
        nonlocal step, caches
        logits: Tensor = step(mg.tensor([tokens], device=device))[0].astype(mg.float32, copy=False)
        if compiled and caches:
            step, caches = CompiledDecoder(model, caches), []
        return logits

    return feed


def generate(
    model: Llama, prompt: Sequence[int], count: float = math.inf, choose: Callable[[Tensor], int] = greedy,
    compiled: bool = False,
) -> Iterator[int]:  # fmt: skip
    """Up to `count` more tokens, ending before an end-of-text or when the context is full."""
    limit, unseen = model.config.max_position_embeddings, list(prompt)
    if not 0 < len(prompt) <= limit:
        raise ValueError(f"a prompt needs 1 to {limit} tokens, got {len(prompt)}")
    capacity = int(min(limit, len(prompt) + count - 1))
    feed = decoder(model, capacity, compiled)
    for _ in range(len(prompt), capacity + 1):
        if (unseen := [choose(feed(unseen))]) == [model.config.eos_token_id]:
            return
        yield unseen[0]
