"""Layers as people write them by hand, with the shapes of their operands."""

import numpy as np

import minigrad as mg

F = mg.nn.functional


def rms_norm(x, weight):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight


def layer_norm(x, weight, bias):
    return (x - x.mean(-1, keepdims=True)) * (x.var(-1, keepdims=True) + 1e-5) ** -0.5 * weight + bias


def rotary_halves(x, cos, sin):
    first, second = np.split(x, 2, -1)
    return x * cos + np.concatenate([-second, first], -1) * sin


def rotary_pairs(x, cos, sin):
    even, odd = x[..., ::2], x[..., 1::2]
    return np.stack([even * cos - odd * sin, even * sin + odd * cos], -1).reshape(x.shape)


def causal_softmax(x):
    scores = np.where(np.tri(x.shape[-1], dtype=bool), x / 8, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def swiglu(x):
    gate, value = np.split(x, 2, -1)
    return gate / (1 + np.exp(-gate)) * value


def sliced_stencil(u):
    inner = u[1:-1, 1:-1]
    return np.pad(inner + 0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * inner), 1)


def rolled_stencil(u):
    return u + 0.1 * (sum(np.roll(u, shift, axis) for shift in (1, -1) for axis in range(u.ndim)) - 6 * u**3)


def mixture(x, means, log_scales):
    levels = -0.5 * (((x[:, None] - means) * np.exp(log_scales)) ** 2).sum(-1)
    top = levels.max(1, keepdims=True)
    return np.log(np.exp(levels - top).sum(1)) + top[:, 0]


def log_likelihood(x, prior):
    return mg.logsumexp(x * x + prior, axis=-1)


LAYERS = {
    rms_norm: [(9, 131, 250), (250,)],
    layer_norm: [(1153, 250), (250,), (250,)],
    rotary_halves: [(9, 4, 131, 60), (131, 60), (131, 60)],
    rotary_pairs: [(9, 4, 131, 60), (131, 30), (131, 30)],
    causal_softmax: [(17, 131, 131)],
    swiglu: [(1153, 500)],
    sliced_stencil: [(523, 541)],
    rolled_stencil: [(61, 67, 71)],
    log_likelihood: [(1153, 250), (250,)],
    mixture: [(2003, 14), (11, 14), (11, 14)],
}


def pullback(function):
    """A function of a cotangent and the operands, which gives the result and every gradient."""

    def both(g, *args):
        result, pull = mg.vjp(function, *args)
        return result, pull(g)

    return both
