"""Llama, the network of SmolLM2 and many others, with a key-value cache and low-rank adapters."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import minigrad as mg
import minigrad.nn.functional as F
from minigrad import Tensor, nn

if TYPE_CHECKING or not __package__:
    from gpt2 import Cache, greedy
else:
    from examples.gpt2 import Cache, greedy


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


def rotation(config: Config, start: int, end: int, like: Tensor) -> tuple[Tensor, ...]:
    """For each position, the cosines and signed sines that turn feature `i` of a head with `i + half`."""
    speeds = config.rope_theta ** -np.linspace(0, 1, config.head_dim // 2, endpoint=False)
    angles = np.arange(start, end)[:, None, None] * np.stack([-speeds, speeds])
    return tuple(mg.tensor(f(angles), like.dtype, device=like.device) for f in (np.cos, np.sin))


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

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, cache: Cache | None) -> Any:
        (batch, steps, _), turned = x.shape, self.heads + self.shared
        qkv = self.qkv_proj(x).reshape(batch, steps, turned + self.shared, -1).swapaxes(1, 2)
        halves = qkv[:, :turned].reshape(batch, turned, steps, 2, -1)
        qk = (halves * cos + halves[..., ::-1, :] * sin).reshape(batch, turned, steps, -1)
        q, k, v = qk[:, : self.heads], qk[:, self.heads :], qkv[:, turned:]
        if cache is not None:
            k, v = cache.extend(k, v)
        past = k.shape[2] - steps
        # `is_causal` would line the queries up with the first keys. After a cache they are the last.
        mask = mg.tri(steps, past + steps, past, bool, device=x.device) if past and steps > 1 else None
        y = F.scaled_dot_product_attention(q, k, v, mask, is_causal=not past, enable_gqa=True)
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

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, cache: Cache | None) -> Any:
        x = x + self.self_attn(self.input_layernorm(x), cos, sin, cache)
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = [Block(config) for _ in range(config.num_hidden_layers)]
        self.norm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        if config.tie_word_embeddings:
            self.lm_head.weight = self.embed_tokens.weight

    def features(self, tokens: Tensor, caches: Sequence[Cache] | None = None) -> Any:
        """A vector for each of (batch, steps) tokens, which follow those in the caches."""
        start = caches[0].length if caches else 0
        end, limit = start + tokens.shape[1], self.config.max_position_embeddings
        if end > limit:
            raise ValueError(f"Llama: the context holds {limit} tokens, got {end}")
        x = self.embed_tokens(tokens)
        cos, sin = rotation(self.config, start, end, x)
        for layer, block in enumerate(self.layers):
            x = block(x, cos, sin, caches[layer] if caches else None)
        return self.norm(x)

    def forward(self, tokens: Tensor, caches: Sequence[Cache] | None = None) -> Any:
        """After each token, the logits of the next."""
        return self.lm_head(self.features(tokens, caches))

    def next_logits(self, tokens: Tensor, caches: Sequence[Cache]) -> Any:
        """The logits after the last token alone."""
        return self.lm_head(self.features(tokens, caches)[:, -1])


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


@mg.no_grad()
def generate(
    model: Llama, prompt: Sequence[int], count: float = math.inf, choose: Callable[[Tensor], int] = greedy
) -> Iterator[int]:
    """Up to `count` more tokens, ending before an end-of-text or when the context is full."""
    limit, unseen = model.config.max_position_embeddings, list(prompt)
    if not 0 < len(prompt) <= limit:
        raise ValueError(f"a prompt needs 1 to {limit} tokens, got {len(prompt)}")
    capacity = int(min(limit, len(prompt) + count - 1))
    caches = [Cache(capacity) for _ in model.layers]
    while caches[0].length + len(unseen) <= capacity:
        logits = model.next_logits(mg.tensor([unseen], device=model.lm_head.weight.device), caches)
        unseen = [choose(logits[0].astype(mg.float32, copy=False))]
        if unseen == [model.config.eos_token_id]:
            return
        yield unseen[0]
