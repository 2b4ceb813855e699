"""Every module: its results, gradients and buffers, traced on one set of values and replayed on another."""

import copy
import re

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad._base import dispatch
from minigrad._core.operands import tensors_in
from minigrad._graph import run, trace
from tests.compiler.programs import assert_same

CONTAINERS = {"Module", "ModuleDict", "ModuleList", "ParameterDict", "ParameterList"}
# Its shapes depend on the labels, so its trace is not replayed.
DATA_DEPENDENT = {"AdaptiveLogSoftmaxWithLoss"}
NAMES = [
    name
    for name in nn.__all__
    if isinstance(kind := getattr(nn, name), type)
    and issubclass(kind, nn.Module)
    and name not in CONTAINERS | DATA_DEPENDENT
]
IMAGE, ROWS, SEQUENCE = (2, 4, 4, 4), (3, 4), (5, 3, 4)


def ids(*shape, low=0, high=4):
    return lambda rng: rng.integers(low, high, shape)


def chances(rng):
    return rng.uniform(0.1, 0.9, ROWS)


def signs(rng):
    return rng.choice([-1.0, 1.0], 3)


def hidden(*shape):
    """A mask that leaves the first key of each row."""
    return lambda rng: (rng.random(shape) < 0.4) & (np.arange(shape[-1]) > 0)


def encoder_layer():
    return nn.TransformerEncoderLayer(4, 2, 8)


# By a pattern for the name: the constructor's arguments, and the call's. A tuple is a shape of floats.
CASES = {
    "LazyLinear": ((3,), [ROWS]),
    "LazyConv.*": ((3, 2), None),
    "Transformer": ((4, 2, 1, 1, 8), [SEQUENCE, SEQUENCE]),
    "TransformerDecoderLayer": ((4, 2, 8), [SEQUENCE, SEQUENCE, hidden(5, 5)]),
    "TransformerDecoder": ((lambda: nn.TransformerDecoderLayer(4, 2, 8), 1), [SEQUENCE, SEQUENCE]),
    "Bilinear": ((4, 4, 2), [ROWS, ROWS]),
    "EmbeddingBag": ((4, 3), [ids(6), lambda rng: np.array([0, rng.integers(7)])]),
    ".*[sS]huffle": ((2,), None),
    "MaxUnpool1d": ((2,), [(2, 3), ids(2, 3)]),
    "MaxUnpool2d": ((2,), [(2, 3, 2), ids(2, 3, 2)]),
    "MaxUnpool3d": ((2,), [(2, 3, 2, 1), ids(2, 3, 2, 1)]),
    "LPPool.*|FractionalMaxPool.*": ((2, 2), None),
    "Upsampling.*": ((5,), None),
    "GaussianNLLLoss": ((), [ROWS, ROWS, chances]),
    "MultiMarginLoss": ((), [ROWS, ids(3)]),
    "MultiLabelMarginLoss": ((), [ROWS, ids(*ROWS, low=-1)]),
    "TripletMarginWithDistanceLoss": ((), [ROWS] * 3),
    "RNN": ((4, 3, 2, "relu", True, False, 0.3), [SEQUENCE, (2, 3, 3), {"lengths": ids(3, high=6)}]),
    "GRU|LSTM": ((4, 3, 2, True, False, 0.3, True), [SEQUENCE, {"lengths": ids(3, high=6)}]),
    ".*Cell|Linear": ((4, 3), [ROWS]),
    "MultiheadAttention": ((4, 2, 0.3, True, True), [*[SEQUENCE] * 3, hidden(3, 5), True, hidden(5, 5)]),
    "TransformerEncoderLayer": ((4, 2, 8), [SEQUENCE, (5, 5), hidden(3, 5)]),
    "TransformerEncoder": ((encoder_layer, 2), [SEQUENCE, hidden(5, 5)]),
    "SlidingWindowAttention": ((1,), [*[(2, 2, 5, 4)] * 3, {"lengths": ids(2, low=1, high=6)}]),
    "Embedding": ((4, 3, 1, 1.0, 2.0, True), [ids(2, 3)]),
    "CTCLoss": ((), [SEQUENCE, ids(3, 2, low=1), ids(3, low=4, high=6), ids(3, high=3)]),
    "BCELoss": ((), [chances, chances]),
    "ProbabilityCrossEntropyLoss": ((), [chances, ids(3)]),
    "CrossEntropyLoss|NLLLoss|SVMOutput|SoftmaxOutput": ((), [ROWS, ids(3)]),
    "CosineEmbeddingLoss": ((), [ROWS, ROWS, signs]),
    "MarginRankingLoss": ((), [(3,), (3,), signs]),
    "TripletMarginLoss": ((), [ROWS] * 3),
    ".*(Loss|Output|Similarity|Distance)": ((), [ROWS, chances]),
    "AffineGrid": ((), [(2, 2, 3), list(IMAGE)]),
    "GridSample": ((), [IMAGE, (2, 3, 3, 2)]),
    "SpatialTransformer": (((3, 3),), [IMAGE, (2, 6)]),
    "Correlation": ((), [IMAGE, IMAGE]),
    "Fold|Col2Im": (((3, 3), (2, 2)), [(2, 8, 4)]),
    "Unfold|Im2Col": (((2, 2),), [IMAGE]),
    "Upsample": ((None, 1.5, "bilinear"), [IMAGE]),
    "Unflatten": ((1, (2, 2)), [ROWS]),
    "Sequential": ((nn.Tanh, nn.Dropout), [ROWS]),
    "Conv.*": ((4, 3, 2), None),
    "ConstantPad.*|Threshold": ((1, 0.5), None),
    ".*(Pool|Pad)[123]d|LocalResponseNorm": ((2,), None),
    "BatchNorm1d": ((4, 1e-5, None), None),
    "InstanceNorm.*": ((4, 1e-5, 0.1, True, True), None),
    "BatchNorm.*|LayerNorm|RMSNorm": ((4,), None),
    "GroupNorm": ((2, 4), None),
    "Softm..|LogSoftmax": ((1,), None),
    ".*": ((), None),
}


def case(name):
    arguments, given = next(found for pattern, found in CASES.items() if re.fullmatch(pattern, name))
    rank = int(name[-2]) if re.search("[123]d$", name) else 2
    module = getattr(nn, name)(*(x() if callable(x) else x for x in arguments))
    given = given or [(2, 4, *(4,) * rank)]
    if name.startswith("Lazy"):
        module(mg.ones(given[0], mg.float32))
    return module, given


def inputs(given, seed, device):
    rng = np.random.default_rng(seed)
    mg.manual_seed(seed)

    def make(x):
        if isinstance(x, dict):
            return {name: make(value) for name, value in x.items()}
        if isinstance(x, tuple):
            return mg.tensor(rng.standard_normal(x), device=device, requires_grad=True)
        return mg.tensor(x(rng), device=device, requires_grad=x is chances) if callable(x) else x

    return list(map(make, given))


def differentiated(module, order):
    def function(*args):
        leaves = [x for x in (*tensors_in(args), *module.parameters()) if x.requires_grad]
        kwargs, args = (args[-1], args[:-1]) if isinstance(args[-1], dict) else ({}, args)
        with mg.enable_grad() if order else mg.no_grad():
            found = results = list(tensors_in(module(*args, **kwargs)))
        for remaining in reversed(range(order)):
            if tracked := [y for y in results if y is not None and y.requires_grad]:
                total = sum(np.sin(y).sum() for y in tracked)
                results = mg.autograd.grad(total, leaves, None, bool(remaining), allow_unused=True)
                found = [*found, *results]
        return found

    return function


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("training", "order", "device", "kernels"),
    [
        (True, 1, "cpu", False),
        (False, 0, "cpu", False),
        pytest.param(False, 1, "cpu", True, marks=pytest.mark.slow),
        pytest.param(True, 1, "cpu", True, marks=pytest.mark.slow),
        pytest.param(True, 2, "cpu", False, marks=pytest.mark.slow),
        pytest.param(True, 1, "cuda", True, marks=pytest.mark.slow),
    ],
)
def test_a_traced_module_is_right_on_other_values(name, training, order, device, kernels):
    module, given = case(name)
    module.to(device, mg.float64).train(training)
    with dispatch.settings(kernels=kernels, any_size=kernels and training):
        _, graph = trace(differentiated(module, order), *inputs(given, 0, device))
        assert graph.problem is None
        twin = copy.deepcopy(module)
        got = run(graph, *tensors_in(inputs(given, 1, device)))
        expected = differentiated(twin, order)(*inputs(given, 1, device))
    states = (each.state_dict().values() for each in (module, twin))
    for pair in (*zip(got, expected, strict=True), *zip(*states, strict=True)):
        assert_same(*pair, 1e-10)
