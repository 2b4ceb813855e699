"""Autocast: its state, its cache of weights, and the places where it must stay out."""

import asyncio
import copy
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from minigrad import amp, nn, optim
from minigrad._base import dispatch
from minigrad._core import autocast as engine
from minigrad._core.watching import Watcher, watchers, watching

F16, BF16, F32 = np.dtype(np.float16), np.dtype(mg.bfloat16), np.dtype(np.float32)


def normal(*shape, dtype=F32, **options):
    return mg.tensor(np.random.default_rng(shape).standard_normal(shape), dtype, **options)


def product_dtype(device="cpu"):
    x = mg.ones((2, 2), F32, device=device)
    return (x @ x).dtype


@pytest.fixture
def casts(monkeypatch):
    """The shapes of the arrays that get rounded."""
    shapes, convert, copy_all = [], engine.convert, engine.copy_all
    monkeypatch.setattr(
        engine, "copy_all", lambda to, x: shapes.extend(a.shape for a in x) or copy_all(to, x)
    )
    monkeypatch.setattr(engine, "convert", lambda x, dtype: shapes.append(x.shape) or convert(x, dtype))
    return shapes


def test_blocks_nest_and_restore():
    assert (amp.get_autocast_dtype("cpu"), amp.get_autocast_dtype("cuda")) == (BF16, F16)
    with amp.autocast("cpu", F16):
        assert amp.is_autocast_enabled("cpu") and not amp.is_autocast_enabled("cuda")
        with amp.autocast("cpu", enabled=False):
            assert (product_dtype(), amp.is_autocast_enabled("cpu"), watchers.get()) == (F32, False, ())
            with amp.autocast("cpu"):
                assert product_dtype() == amp.get_autocast_dtype("cpu") == F16
        with pytest.raises(KeyError), amp.autocast("cpu", "bfloat16"):
            assert product_dtype() == BF16
            raise KeyError
        assert product_dtype() == F16
    assert (product_dtype(), watchers.get()) == (F32, ())


def test_each_device_has_its_own_setting(cuda):
    with amp.autocast("cuda"):
        assert (product_dtype(), product_dtype(cuda)) == (F32, F16)
        with amp.autocast("cpu"):
            assert (product_dtype(), product_dtype(cuda)) == (BF16, F16)


def test_bad_arguments():
    with pytest.raises(RuntimeError, match="'cpu' or 'cuda', got 'tpu'"):
        amp.autocast("tpu")
    with pytest.raises(ValueError, match="device_type"):
        amp.autocast(F16)
    with pytest.raises(ValueError, match="float16 or bfloat16, got float64"):
        amp.autocast("cpu", np.float64)


def test_it_decorates_and_stays_in_its_thread_and_task():
    low = amp.autocast("cpu")

    @low
    def generate():
        yield from (product_dtype(), product_dtype())

    assert low(product_dtype)() == BF16
    assert [(dtype, product_dtype()) for dtype in generate()] == [(BF16, F32)] * 2
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with low:
            assert pool.submit(product_dtype).result() == F32

    async def later():
        await asyncio.sleep(0)
        return product_dtype()

    async def both():
        return await asyncio.gather(low(later)(), later())

    assert asyncio.run(both()) == [BF16, F32]


def test_states_compare_by_what_they_compute():
    states = []
    for options in ({}, {"cache_enabled": False}, {"dtype": F16}):
        with amp.autocast("cpu", **options):
            states += watchers.get()
    assert states[0] == states[1] != states[2]
    assert len(set(states)) == len({state.key for state in states}) == 2


def test_other_watchers_see_every_cast_and_the_cast_op():
    seen = []

    class Spy(Watcher):
        def on_op(self, proceed, op, inputs, options):
            seen.append((op.name, inputs[0].dtype))
            return proceed(op, inputs, options)

    w = normal(2, 2, requires_grad=True)
    with watching(Spy()), amp.autocast("cpu"):
        w @ w
    assert seen == [("autocast", F32), ("autocast", F32), ("matmul", BF16)]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_model_matches_pytorch(torch, device, dtype):
    def build(nn):
        layers = nn.Conv2d(2, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(16, 5)
        return nn.Sequential(*layers)

    ours, theirs, x, labels = build(nn).to(device), build(torch.nn), normal(3, 2, 6, 6), [0, 4, 2]
    theirs.load_state_dict({key: torch.tensor(value.numpy()) for key, value in ours.state_dict().items()})
    with amp.autocast(device, dtype), torch.autocast("cpu", getattr(torch, dtype)):
        scores = ours(x.to(device))
        loss = F.cross_entropy(scores, mg.tensor(labels, device=device))
        expected = torch.nn.functional.cross_entropy(theirs(torch.tensor(x.numpy())), torch.tensor(labels))
    loss.backward(), expected.backward()
    limit = 2 * float(mg.finfo(dtype).eps)
    assert (scores.dtype, loss.dtype, loss.item()) == (dtype, F32, pytest.approx(expected.item(), limit))
    for p, q in zip(ours.parameters(), theirs.parameters(), strict=True):
        np.testing.assert_allclose(p.grad.numpy(), q.grad.numpy(), 0, limit * q.grad.abs().max(), strict=True)


def test_layers_take_16_bit_input_with_float32_weights(device):
    x = normal(3, 2, 4, dtype=BF16, device=device)
    expected = [
        (nn.Linear(4, 4), F16), (nn.Conv1d(2, 2, 1), F16), (nn.ConvTranspose1d(2, 2, 1), F16),
        (nn.BatchNorm1d(2), BF16), (nn.BatchNorm1d(2).eval(), BF16), (nn.LayerNorm(4), BF16),
        (nn.PReLU(), F32), (nn.LSTM(4, 4, 2), F16), (nn.TransformerEncoderLayer(4, 2, 8), F32),
    ]  # fmt: skip
    for layer, dtype in expected:
        with amp.autocast(device, F16):
            y = layer.to(device)(x)
            y = y[0] if isinstance(y, tuple) else y
        y.sum().backward()
        assert y.dtype == dtype
        assert {p.grad.dtype for p in layer.parameters()} == {F32}


def test_sums_have_room_and_masks_are_not_rounded(device):
    x, q = mg.full(100, 1000, F16, device=device), normal(2, 4, device=device)
    mask = mg.full((2, 2), -1e9, F32, device=device)
    with amp.autocast(device, F16):
        assert x.sum().item() == np.sum(x).item() == 100_000
        got = F.scaled_dot_product_attention(q, q, q, mask)
    np.testing.assert_allclose(got.numpy(), F.scaled_dot_product_attention(q, q, q, mask).numpy(), atol=2e-3)


def test_float64_integers_and_sparse_operands_are_left_alone():
    x = normal(3, 3)
    for other in (x.astype(float), mg.arange(9).reshape(3, 3), x.tostype("csr")):
        with amp.autocast("cpu"):
            got = other @ x
        np.testing.assert_array_equal(got.numpy(), (other @ x).numpy(), strict=True)


@pytest.mark.filterwarnings("ignore::minigrad.sparse.DenseFallbackWarning")
@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
def test_full_ops_widen_sparse_operands_too(stype, device):
    dense = (300 * mg.eye(3, dtype=F16, device=device)).requires_grad_()
    x = dense.tostype(stype)
    with amp.autocast(device, F16), dispatch.settings(check=True):
        squares, total, mean, powers = x**2, (200 * x).sum(), (200 * x).mean(), mg.exp(x / 20)
        assert (x.astype(F32).tostype("csr") @ mg.ones(3, F32, device=device)).dtype == F32
    assert {y.dtype for y in (squares, total, mean, powers)} == {F32} and squares.stype == stype
    assert (squares.sum().item(), total.item(), mean.item()) == (270_000, 180_000, 20_000)
    assert powers.max().item() == pytest.approx(np.exp(15))
    squares.sum().backward()
    np.testing.assert_array_equal(dense.grad.numpy(), 600 * np.eye(3, dtype=F16), strict=True)


def test_out_dtype_and_in_place_ops_keep_their_dtype(device):
    x, w = normal(3, 3, device=device), normal(3, 3, device=device, requires_grad=True)

    def compute():
        a, h, out = x.copy(), (x * w).astype(F16), mg.zeros(3, F16, device=device)
        a @= w
        h *= x
        h **= 2
        assert mg.sum(h, 0, None, out) is out
        results = [a, h, out, mg.matmul(x, w, dtype=F32), mg.dot(x, w, mg.zeros_like(x)), h.sum(dtype=F16)]
        return [*results, *mg.autograd.grad(a.sum(), [w])]

    with amp.autocast(device, BF16):
        got = compute()
    for ours, plain in zip(got, compute(), strict=True):
        np.testing.assert_array_equal(ours.numpy(), plain.numpy(), strict=True)


@pytest.mark.parametrize("create_graph", [False, True])
def test_rules_clipping_and_optimizers_are_not_cast(device, create_graph):
    model, x = nn.Linear(4, 4).to(device), normal(3, 4, device=device)
    twin = copy.deepcopy(model)
    for layer, enabled in ((model, True), (twin, False)):
        loss = (layer(x) @ layer.weight).sum()
        with amp.autocast(device, BF16, enabled):
            loss.backward(create_graph=create_graph)
            nn.utils.clip_grad_norm_(layer.parameters(), 0.1)
            optim.SGD(layer.parameters(), 0.1).step()
            optim.Adam(layer.parameters(), 0.1).step()
    np.testing.assert_array_equal(model.weight.numpy(), twin.weight.numpy())


def test_a_weight_is_cast_once_until_it_changes(device, casts):
    layer, x = nn.Linear(4, 5).to(device), normal(3, 4, dtype=F16, device=device)
    optimizer = optim.SGD(layer.parameters(), 0.1)
    with amp.autocast(device, F16):
        for step in (1, 2):
            with mg.no_grad(), amp.autocast(device):
                assert not layer(x).requires_grad
            for _ in range(3):
                layer(x).sum().backward()
            assert casts == [(5, 4), (5,)] * step
            assert layer.bias.grad.tolist() == [9] * 5
            optimizer.step()
            optimizer.zero_grad()
        for change in (lambda w: w.data.__imul__(2), lambda w: setattr(w, "data", w * 2)):
            layer(x)
            change(layer.weight)
            expected = F.linear(x, layer.weight.astype(F16), layer.bias.astype(F16))
            np.testing.assert_array_equal(layer(x).numpy(), expected.numpy())


def test_tied_weights_share_a_cast_and_add_up_in_float32(device, casts):
    w, x = normal(5, 4, device=device, requires_grad=True), mg.full((1, 4), 30000, F16, device=device)
    with amp.autocast(device, F16), np.errstate(over="ignore"):
        outputs = [x @ w.T for _ in range(4)]
    mg.autograd.backward(outputs, [mg.ones_like(y) for y in outputs])
    assert casts == [(4, 5)]
    assert (w.grad == 120_000).all()


def test_the_cache_can_be_off_and_ends_with_its_block(casts):
    w, x = normal(4, 5, requires_grad=True), normal(3, 4, dtype=BF16, requires_grad=True)
    with amp.autocast("cpu", cache_enabled=False):
        x @ w, x @ w
    assert len(casts) == 2
    with amp.autocast("cpu"):
        state, rounded = engine.current(), weakref.ref((x @ w)._node.saved["x2"])
        assert rounded() is not None
    gc.collect(0)
    assert state is not None and rounded() is None


def test_a_checkpoint_recomputes_under_the_same_autocast(device):
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4), nn.LayerNorm(4)).to(device)
    x, found = normal(3, 4, device=device), []
    for call in (model, mg.checkpoint(model)):
        with amp.autocast(device, BF16):
            loss = (call(call(model(x))) * x).sum()
        found.append(mg.autograd.grad(loss, list(model.parameters())))
    for plain, recomputed in zip(*found, strict=True):
        np.testing.assert_array_equal(recomputed.numpy(), plain.numpy())


def test_cross_entropy_of_16_bit_logits_is_that_of_their_float32_copy(device):
    labels, results = mg.tensor([0, 3, 1], device=device), []
    for dtype in F16, F32, F16, F16:  # a third call follows a plan
        x = (normal(3, 4, device=device) * 300).astype(F16).detach().requires_grad_()
        with amp.autocast(device, F16):
            loss = F.cross_entropy(x.astype(dtype), labels)
        loss.backward()
        results.append((loss.dtype, loss.item(), x.grad.tolist()))
    assert results == [(F32, *results[1][1:])] * 4
