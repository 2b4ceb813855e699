"""Random programs, and what it means for a compiled function to act as the eager one does."""

import warnings

import numpy as np
from hypothesis import strategies as st

import minigrad as mg
import minigrad.nn.functional as F

SHAPES = [(3, 4), (3, 4), (3, 4), (4,), (3, 1), (), (2, 3, 4)]
DTYPES = ["float32", "float32", "float64", "float16", "bfloat16", "int8", "int64", "bool", "complex64"]
SPECIAL = [0.0, 0.0, 1.0, -1.0, np.inf, -np.inf, np.nan]


def _without_grad(x, y):
    with mg.no_grad():
        return x * y


def _add_to(x, y):
    x += y
    return x


def _scale(x, y):
    x *= y
    return x


def _set_row(x, y):
    x[..., 0] = y.sum()
    return x


def _add_to_view(x, y):
    view = x[1:]
    view += y.ravel()[0]
    return view


def _add_to_temporary(x, y):
    total = x - y
    total += y
    total *= x
    return total


def _fill(x, y):
    out = mg.zeros((2, *x.shape), x.dtype, device=x.device)
    out[0] = x
    out[1] = out[0] * 2
    return out[1]


# Each takes two of the values so far. The common ones are listed twice.
ELEMENTWISE = {
    "add": lambda x, y: x + y,
    "subtract": lambda x, y: x - y,
    "multiply": lambda x, y: x * y,
    "divide": lambda x, y: x / y,
    "affine": lambda x, y: x * 100 + 0.5,
    "wrap": lambda x, y: x * 100 + 100,
    "negative": lambda x, y: -x,
    "square": lambda x, y: x**2,
    "cube": lambda x, y: x**3,
    "root": lambda x, y: x**0.5,
    "abs": lambda x, y: abs(x),
    "exp": lambda x, y: np.exp(x),
    "log": lambda x, y: np.log(x),
    "log1p": lambda x, y: np.log1p(x),
    "tanh": lambda x, y: np.tanh(x),
    "sin": lambda x, y: np.sin(x),
    "arctan": lambda x, y: np.arctan(x),
    "floor": lambda x, y: np.floor(x),
    "maximum": np.maximum,
    "clip": lambda x, y: np.clip(x, -1, 1),
    "relu": lambda x, y: F.relu(x),
    "sigmoid": lambda x, y: F.sigmoid(x),
    "gelu": lambda x, y: F.gelu(x),
    "less": lambda x, y: x < y,
    "where": lambda x, y: np.where(x > 0, x, y),
    "guarded log": lambda x, y: np.where(x > 0, np.log(x), 0),
    "guarded ratio": lambda x, y: np.where(np.isfinite(x / y), x / y, y),
    "twice": lambda x, y: 2 * np.sqrt(x) - np.sqrt(x),
    "as other": lambda x, y: x.astype(y.dtype) if y.dtype.kind in "fVc" else x.copy(),
}
OTHERS = {
    "sum": lambda x, y: x.sum(),
    "sum rows": lambda x, y: (x * y).sum(-1, keepdims=True),
    "sum columns": lambda x, y: (x * y).sum(0),
    "mean": lambda x, y: (x + y).mean(-1, keepdims=True),
    "max": lambda x, y: x.max(-1, keepdims=True),
    "matmul": lambda x, y: x @ y.T @ y,
    "softmax": lambda x, y: F.softmax(x, -1),
    "transposed": lambda x, y: (x.T * 2 + 1).T,
    "reverse": lambda x, y: x[::-1],
    "row": lambda x, y: x[0],
    "picks": lambda x, y: x[[0, 0, 2]],
    "gather": lambda x, y: x[(y.ravel()[:3] > 0).astype(int) % len(x)],
    "reshape": lambda x, y: x.reshape(-1, 4),
    "broadcast": lambda x, y: np.broadcast_to(x, (3, 4)),
    "stack": lambda x, y: np.stack([x, x * y])[1],
    "detach": lambda x, y: x.detach(),
    "no_grad": _without_grad,
    "dropout": lambda x, y: F.dropout(x, 0.5),
    "+=": _add_to,
    "*=": _scale,
    "set": _set_row,
    "view +=": _add_to_view,
    "temporary +=": _add_to_temporary,
    "fill": _fill,
}
OPERATIONS = ELEMENTWISE | OTHERS


@st.composite
def programs(draw, dtypes=DTYPES):
    """The inputs' forms, lines of (operation, operand, operand), which values to return, and a seed."""
    common = draw(st.sampled_from(dtypes[:5]))
    form = st.tuples(
        st.sampled_from(SHAPES),
        st.sampled_from([common] * 2 * len(dtypes) + dtypes),
        st.sampled_from([True, True, False]),
    )
    back = st.sampled_from([0, 0, 0, 1, 1, 2, 3, 5, 8])  # counted from the newest value
    line = st.tuples(st.sampled_from([*ELEMENTWISE, *ELEMENTWISE, *OTHERS]), back, back)
    return (
        draw(st.lists(form, min_size=1, max_size=3)),
        draw(st.lists(line, min_size=4, max_size=12)),
        [0, *draw(st.lists(back, max_size=1))],
        draw(st.integers(0, 2**16)),
    )


def _inputs(forms, seed, device):
    """The leaves, and copies of them that a program may write to."""
    rng, leaves = np.random.default_rng(seed), []
    for shape, dtype, tracked in forms:
        values = np.round(rng.uniform(-3, 3, shape) * 8) / 8
        if "float" in dtype:
            values = np.where(rng.random(shape) < 0.2, rng.choice(SPECIAL, shape), values)
        x = mg.tensor(values + 0.5j if "complex" in dtype else values, device=device).astype(dtype)
        leaves.append(x.requires_grad_(tracked and x.dtype.kind in "fVc"))
    return leaves, [x.copy() for x in leaves]


def _function(lines, returned):
    def function(*values):
        values = list(values)
        for name, i, j in lines:
            values.append(OPERATIONS[name](values[-1 - i % len(values)], values[-1 - j % len(values)]))
        return [values[-1 - i % len(values)] for i in returned]

    return function


def _observe(function, forms, seed, device):
    """All that a caller can see: results, inputs, which of them share memory, and gradients."""
    leaves, inputs = _inputs(forms, seed, device)
    mg.manual_seed(seed)
    results = [*function(*inputs), *inputs]
    facts = [(x.requires_grad, [x._storage is y._storage for y in results]) for x in results]
    # Dropping every other element sends a mask into the function.
    rng, terms = np.random.default_rng(seed), []
    for y in results:
        if y.requires_grad:
            weights = mg.tensor(rng.integers(1, 4, y.shape), y.real.dtype, device=device)
            terms.append((np.where(weights > 1, y, 0) if seed % 2 else y * weights).real.astype(float).sum())
    try:
        if terms:
            sum(terms).backward()
    except RuntimeError as error:
        assert "changed in place" in str(error)
        return facts, results, "refused"
    return facts, results, [x.grad for x in leaves]


def assert_same(got, expected, tolerance=1e-5):
    assert (got is None) == (expected is None)
    if got is not None:
        assert (got.shape, got.dtype, got.device) == (expected.shape, expected.dtype, expected.device)
        ours, theirs = (x.numpy().astype(complex if x.dtype.kind == "c" else float) for x in (got, expected))
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1.0)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale)


def check(program, device, pure=False):
    forms, lines, returned, seed = program
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        valid = []
        for line in lines:  # leave out the lines that NumPy's rules refuse
            try:
                _function([*valid, line], [0])(*_inputs(forms, seed, device)[1])
            except (TypeError, ValueError, IndexError, RuntimeError, OverflowError):
                continue
            valid.append(line)
        function = _function(valid, returned)
        compiled = mg.compile(function, pure=pure)
        compiled(*_inputs(forms, seed + 1, device)[1])
        got, expected = (_observe(f, forms, seed, device) for f in (compiled, function))
    report = compiled.explain()
    assert (not pure or ": 1 trace\n" in report) and "eagerly" not in report, report
    assert got[0] == expected[0]
    halves = any(dtype in ("float16", "bfloat16") for _, dtype, _ in forms) or any(
        dtype in ("int8", "bool")
        for _, dtype, _ in forms  # their exponentials are float16
    )
    for pair in zip(got[1], expected[1], strict=True):
        assert_same(*pair, 3e-2 if halves else 1e-4)
    assert isinstance(got[2], str) == isinstance(expected[2], str)
    for pair in () if isinstance(got[2], str) else zip(got[2], expected[2], strict=True):
        assert_same(*pair, 3e-2 if halves else 1e-4)
    return report
