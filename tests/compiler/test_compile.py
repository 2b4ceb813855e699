"""When a compiled callable traces again, what it makes of awkward code, and what it keeps of the original."""

import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from minigrad import nn
from minigrad._base import dispatch
from minigrad._compiler.pure import MOST_TRACES
from minigrad._core.watching import Watcher, watching
from minigrad.amp import autocast
from tests.compiler.programs import assert_same
from tests.helpers import leaf

pytestmark = pytest.mark.usefixtures("interpreted")


def traces(compiled):
    return int(compiled.explain().partition("\n")[0].split()[-2])


def affine(x, scale=2):
    return x * scale + 1


def test_each_kind_of_call_has_a_trace(jit, pure, cuda):
    compiled, x = jit(affine), mg.ones((2, 2))
    calls = [(x,), (x[0],), (x.astype(int),), (x.to(cuda),), (leaf(x),), (x, x), (x, x.copy())]
    calls += [(x.astype(np.int8), scale) for scale in (1, 1.0, True, np.float32(1), 0.0, -0.0, np.nan)]
    for _ in range(2):
        for args in calls:
            assert_same(compiled(*args), affine(*args), 0)
        with mg.no_grad():
            assert not compiled(leaf(x)).requires_grad
    assert not pure or traces(compiled) == len(calls) + 1


def test_the_traces_of_a_pure_function_are_bounded():
    compiled = mg.compile(affine, pure=True)
    with pytest.warns(UserWarning, match="Pass numbers that change as 0-d tensors"):
        assert [compiled(mg.ones(()), i).item() for i in range(40)] == list(range(1, 41))
    assert traces(compiled) == MOST_TRACES


def test_dead_work_is_dropped():
    def function(x):
        np.linalg.inv(x @ x)
        return (x @ x) @ (x @ x), x @ x

    compiled, x = mg.compile(function, pure=True), mg.eye(2)
    compiled(x)
    assert compiled(mg.zeros((2, 2)))[0].tolist() == [[0, 0], [0, 0]]
    assert "6 steps traced, 2 dropped" in compiled.explain()


def test_a_write_to_a_temporary_does_not_split_the_work(jit):
    def function(x, y):
        z = x * 2
        z += y
        z *= 3
        return np.exp(z)

    for make in (leaf, mg.tensor):
        compiled, x = jit(function), make([0.5, 1.0])
        for _ in range(3):
            assert_same(compiled(x, x), function(x, x))
        assert traces(compiled) == 1 and "on its own" not in compiled.explain()


def test_results_alias_what_they_did_and_nothing_else(jit):
    compiled = jit(lambda x: {"same": x, "view": x[1:], "new": [x + 1, x + 1, mg.zeros(2)], "n": len(x)})
    for _ in range(3):
        x = mg.zeros(2)
        found = compiled(x)
        found["view"] += 5
        found["new"][0] += 1
        found["new"][2] += 1
        assert (found["same"] is x, x.tolist(), found["n"]) == (True, [0, 5], 2)
        assert [y.tolist() for y in found["new"]] == [[2, 2], [1, 1], [1, 1]]


def test_inputs_that_come_to_overlap(jit):
    def function(a, b, w):
        before = b * 2
        a += w
        return before + b * 2 * w

    compiled = jit(function)
    for overlap in (False, True, False, True):
        found = []
        for f in (compiled, function):
            a, w = mg.ones(2), leaf([1.0, 2.0])
            found += mg.autograd.grad(f(a, a[:] if overlap else mg.ones(2), w).sum(), w)
        assert_same(*found)


def test_names_that_are_bound_again():
    weight, scale, layers = mg.ones(2), 2, [mg.ones(2)]
    compiled = mg.compile(lambda x: x * weight * scale + layers[0])
    assert compiled(weight).tolist() == [3, 3]
    assert compiled(mg.full(2, 2.0)).tolist() == [5, 5]
    weight = mg.zeros(2)
    assert compiled(mg.ones(2)).tolist() == [1, 1]
    weight += 1
    scale, layers[0] = 4, mg.zeros(2)
    assert compiled(mg.ones(2)).tolist() == compiled(mg.ones(2)).tolist() == [4, 4]


class Net(nn.Module):
    def __init__(self):
        self.embedding = nn.Embedding(7, 4)
        self.lstm = nn.LSTM(4, 2, batch_first=True, bidirectional=True)
        self.block = nn.TransformerEncoderLayer(4, 2, 8, activation="gelu", batch_first=True)
        self.tail = nn.Sequential(
            nn.Conv1d(3, 2, 1),
            nn.BatchNorm1d(2),
            nn.ReLU(True),
            nn.MaxPool1d(2),
            nn.Flatten(),
            nn.Linear(4, 3),
        )

    def forward(self, ids, lengths, labels):
        states, _ = self.lstm(self.embedding(ids), lengths=lengths)
        return F.cross_entropy(self.tail(self.block(states)), labels)


def batch(seed, device="cpu"):
    rng = np.random.default_rng(seed)
    return [mg.tensor(rng.integers(*form), device=device) for form in ((0, 7, (4, 3)), (1, 4, 4), (0, 3, 4))]


@pytest.mark.parametrize("mixed", [False, True])
def test_a_module_trains_as_it_does_eagerly(jit, pure, device, mixed):
    plain = Net().to(device)
    compiled = jit(copy.deepcopy(plain))
    for model in (plain, compiled):
        mg.manual_seed(1)
        optimizer = mg.optim.SGD(model.parameters(), 0.1)
        for step in range(6):
            optimizer.zero_grad()
            with autocast(device, enabled=mixed):
                loss = model.train(step % 3 < 2)(*batch(step, device))
            loss.backward()
            optimizer.step()
    assert list(plain.state_dict()) == list(compiled.state_dict())
    for pair in zip(compiled.state_dict().values(), plain.state_dict().values(), strict=True):
        assert_same(*pair, 2e-2 if mixed else 1e-5)
    assert traces(compiled) == 2 if pure else traces(compiled) >= 2
    assert "eagerly" not in compiled.explain()


def test_bad_labels_and_ids_still_raise(jit, device):
    compiled = jit(Net().to(device))
    for _ in range(3):
        compiled(*batch(0, device))
    for position in (0, 2):
        args = batch(1, device)
        args[position][0] = 9
        with pytest.raises(IndexError):
            compiled(*args).item()


def test_a_compiled_module_is_the_module(cuda):
    plain, x = nn.Sequential(nn.Linear(2, 2), nn.Tanh()), mg.ones((1, 2), np.float32)
    compiled = mg.compile(plain)
    assert (
        isinstance(compiled, nn.Sequential) and compiled[0] is plain[0] and mg.compile(compiled) is compiled
    )
    assert not compiled.eval().training and not plain.training
    changes = [
        lambda: None,
        lambda: plain.load_state_dict(nn.Sequential(nn.Linear(2, 2)).state_dict()),
        lambda: setattr(plain[0], "bias", nn.Parameter(np.float32([1, 2]))),
        lambda: setattr(plain[0].bias, "data", np.float32([3, 4])),
        lambda: plain.append(nn.Softmax(1)),
        lambda: plain.requires_grad_(False),
        lambda: plain[1].register_forward_hook(lambda module, args, y: y * 2),
        plain.double,
    ]
    for change in changes:
        change()
        for _ in range(2):
            assert_same(compiled(x), plain(x))
            assert compiled(x).requires_grad == plain(x).requires_grad
    plain[1]._call_hooks = None
    for twin in (copy.deepcopy(compiled), pickle.loads(pickle.dumps(compiled))):
        assert twin[0].weight is not plain[0].weight and traces(twin) == 0
        assert_same(twin.to(cuda)(x.astype(float).to(cuda)).cpu(), plain(x))


def test_autocast_is_part_of_the_key(jit):
    compiled, x = jit(nn.Linear(2, 2)), mg.ones((1, 2), np.float32)
    for _ in range(2):
        assert compiled(x).dtype == np.float32
        with autocast("cpu"):
            assert compiled(x).dtype == mg.bfloat16


class Scaler:
    def __init__(self, scale):
        self.scale = scale

    @mg.compile
    def apply(self, x):
        """Scale."""
        return doubled(x) * self.scale


@mg.compile
def doubled(x):
    return x + x


def test_as_a_decorator():
    a, b, x = Scaler(1), Scaler(2), mg.ones(())
    assert [s.apply(x).item() for s in (a, b, a, b)] == [2, 4, 2, 4]
    a.scale = 5
    assert a.apply(x).item() == 10
    assert (a.apply.__doc__, traces(a.apply), traces(doubled)) == ("Scale.", 1, 0)
    assert pickle.loads(pickle.dumps(doubled)) is doubled


class Cube(mg.Function):
    @staticmethod
    def forward(ctx, x):
        return x**3


def _caught(x):
    try:
        return mg.arange(2.0)[x.astype(int)]
    except IndexError:
        return x


def _on_another_thread(x):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(lambda: x * 2).result() + 1


# Why pure=True refuses each.
UNTRACEABLE = {
    "branches on the values.*mg.cond": lambda x: x * 2 if x.sum() > 4 else -x,
    r"calls .item\(\) \(test_compile.py, line \d+\)": lambda x: x * x[0].item(),
    "NumPy array": lambda x: x + mg.tensor(np.asarray(x) * 2),
    "boolean index.*mg.where": lambda x: x[x > 2].sum() * len(x[x > 2]),
    "nonzero gives depends on the data": lambda x: x * len(np.nonzero(x > 2)[0]),
    r"tobytes\(\) reads": lambda x: x * sum(x.tobytes()),
    "Function Cube": Cube.apply,
    "catches an error": _caught,
    "NumPy's random numbers": lambda x: x + 0 * np.random.rand(),  # noqa: NPY002
    "seeds a random generator": lambda x: x + mg.random.default_rng(0).random(2),
    "sparse": lambda x: x[None].tostype("csr").tostype("dense"),
    "another thread": _on_another_thread,
}


@pytest.mark.parametrize("reason", UNTRACEABLE)
def test_what_cannot_be_traced_runs_once_a_call(reason):
    calls = []

    def function(x, counter):
        calls.append(None)
        counter += 1
        return UNTRACEABLE[reason](x * 1)

    compiled, counter = mg.compile(function), mg.zeros(1)
    for i in range(5):
        x = mg.tensor([4.0 - i, i - 1.0])
        assert_same(compiled(x, counter), UNTRACEABLE[reason](x))
    assert len(calls) == counter.item() == 5


@pytest.mark.parametrize("reason", UNTRACEABLE)
def test_what_cannot_be_traced_is_refused_when_pure(reason):
    compiled = mg.compile(UNTRACEABLE[reason], pure=True)
    with pytest.raises(TypeError, match=f"cannot be traced for pure=True: .*{reason}"):
        for _ in range(2):
            compiled(mg.tensor([5.0, 1.0]))


def test_state_in_python_keeps_changing():
    class Summer(nn.Module):
        total = 0

        def forward(self, x):
            self.total = self.total + x
            return self.total

    log, given = [], []
    summer, logger = mg.compile(Summer()), mg.compile(lambda x: log.append(x * 2))
    appender = mg.compile(lambda items: items.append(1))
    for _ in range(6):
        total = summer(mg.ones(()))
        logger(total)
        appender(given := [])
    assert (total.item(), [x.item() for x in log], given) == (6, [2, 4, 6, 8, 10, 12], [1])


def test_a_cache_that_is_filled_once_is_no_obstacle(jit):
    class Lazy(nn.Module):
        table = None

        def forward(self, x):
            self.table = np.sin(mg.arange(2)) if self.table is None else self.table
            return x * self.table

    compiled = jit(Lazy())
    assert [compiled(mg.ones(2) * i)[1].item() for i in range(3)] == [np.sin(1) * i for i in range(3)]
    assert "eagerly" not in compiled.explain()


def test_an_error_leaves_no_trace(jit):
    compiled = jit(lambda x, y: x + y)
    with pytest.raises(ValueError, match="shapes must broadcast"):
        compiled(mg.ones(2), mg.ones(3))
    assert traces(compiled) == 0
    assert not isinstance(vars(mg.Tensor)["_array"], property)


def test_other_watchers_see_every_op(jit):
    class Counter(Watcher):
        def on_op(self, proceed, op, inputs, options):
            names.append(op.name)
            return proceed(op, inputs, options)

    compiled, names = jit(affine), []
    compiled(mg.ones(2))
    with watching(Counter()):
        compiled(mg.ones(2))
    assert names == ["multiply", "add"]


def test_threads_share_a_compiled_function(jit):
    compiled, start = jit(lambda x, w: (np.tanh(x * w) + x).sum()), threading.Barrier(4)

    @dispatch.settings(kernels=False, any_size=True)
    def work(seed):
        start.wait()
        for size in (2, 3) * 5:
            x, w = mg.full(size, seed / 4), leaf(np.ones(size))
            compiled(x, w).backward()
            assert_same(w.grad, x / np.cosh(x) ** 2)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert "eagerly" not in compiled.explain()


@pytest.mark.parametrize("bad", [3, None, nn.Linear])
def test_only_callables_compile(bad):
    with pytest.raises(TypeError, match="compile: expected a function or an instance"):
        mg.compile(bad)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_variance_of_a_batch_of_one_is_traced(jit):
    compiled = jit(lambda x: x.var(0, ddof=1))
    assert np.isnan(compiled(mg.ones(1))) and "eagerly" not in compiled.explain()
