"""Compiled functions replay as CUDA graphs, and mean what the eager ones do.

The pretend driver freezes a captured launch's addresses and numbers, as CUDA does, so a stale one shows.
"""

import contextlib
import contextvars
import copy
import gc
import operator
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import minigrad as mg
from benchmarks.networks import NETWORKS, Framework
from minigrad import nn, optim
from minigrad._base import devices, dispatch, warn_once
from minigrad._compiler.cuda import replayed
from minigrad._kernels import switches
from minigrad._kernels.capturing import capture
from minigrad._kernels.cuda import constants, dropout
from minigrad._kernels.cudnn import library
from minigrad.nn import functional as F
from tests.emulator.cudnn import standing_in
from tests.emulator.driver import work

pytestmark = [pytest.mark.cuda, pytest.mark.cupy]
each_mode = pytest.mark.parametrize("pure", [False, True], ids=["default", "pure"])
STEPS = 9


@pytest.fixture(autouse=True)
def _as_users_run(monkeypatch):
    monkeypatch.setattr(switches, "_process", switches.Switches())
    monkeypatch.setattr(warn_once, "_warned", set())
    with dispatch.settings(kernels=True, check=False, any_size=False), mg.backends.cudnn.flags(enabled=False):
        yield


def rows(seed, *shape):
    return mg.tensor(np.random.default_rng(seed).normal(size=shape or (6, 4)), mg.float32, device="cuda")


def labels(seed):
    return mg.tensor(np.random.default_rng(seed).integers(0, 3, 6), device="cuda")


def mlp(*middle):
    return nn.Sequential(nn.Linear(4, 8), *middle, nn.Tanh(), nn.Linear(8, 3))


def adam(model):
    return optim.Adam(model.parameters(), lr=0.05)


def training(wrap, model=mlp, optimizer=adam, before_update=lambda run: None, zero=True):
    mg.manual_seed(0)
    run = SimpleNamespace(model=model().to("cuda"), seen=[])
    run.optimizer = optimizer(run.model)

    def step(x, y):
        if zero:
            run.optimizer.zero_grad()
        loss = F.cross_entropy(run.model(x), y)
        loss.backward()
        before_update(run)
        run.optimizer.step()
        return loss

    run.step = wrap(step)
    return run


def train(wrap, between=lambda run, i: None, steps=STEPS, **options):
    """The run, and all that it computed. Nothing is read until the end."""
    run = training(wrap, **options)
    for i in range(steps):
        run.seen.append(run.step(rows(i), labels(i)))
        between(run, i)
    return run, [x.numpy() for x in (*run.seen, *run.model.state_dict().values())]


def assert_like_eager(pure, **options):
    (_, expected), (run, got) = (train(wrap, **options) for wrap in (lambda f: f, mg.compile(pure=pure)))
    for a, b in zip(got, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=2e-5, atol=2e-6)
    return run


def is_replayed(function):
    return "replayed as a CUDA graph" in function.explain()


OPTIMIZERS = {
    "SGD": lambda m: optim.SGD(m.parameters(), 0.1, momentum=0.9, nesterov=True, weight_decay=0.1),
    "AdamW": lambda m: optim.AdamW(m.parameters(), 0.05, amsgrad=True),
    "Adagrad": lambda m: optim.Adagrad(m.parameters(), 0.1, lr_decay=0.3),
    "RMSprop": lambda m: optim.RMSprop(m.parameters(), 0.01, centered=True, maximize=True),
    "LAMB": lambda m: optim.LAMB(m.parameters(), 0.05),
    "groups": lambda m: optim.Adam([{"params": m[0].parameters(), "lr": 0.1}, {"params": m[2].parameters()}]),
}


@each_mode
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_rates_and_step_counts_are_fresh(name, pure):
    def decay(run, _):
        run.optimizer.param_groups[0]["lr"] *= 0.7

    assert is_replayed(assert_like_eager(pure, optimizer=OPTIMIZERS[name], between=decay).step)


class Noise(nn.Module):
    def forward(self, x):
        uniform = mg.random.random(x.shape, dtype=x.dtype, device=x.device)
        return x * uniform + mg.random.standard_normal(x.shape, dtype=x.dtype, device=x.device)


@each_mode
@pytest.mark.parametrize(("layer", "updates"), [(nn.Dropout, 0), (Noise, 0), (lambda: nn.BatchNorm1d(8), 2)])
def test_a_step_is_one_graph_and_its_copies(driver, layer, updates, pure):
    run = assert_like_eager(pure, model=lambda: mlp(layer(), nn.Dropout(0.2)), optimizer=OPTIMIZERS["SGD"])
    x, y = rows(0), labels(0)
    with driver.recording() as done:
        run.step(x, y)
    # The batch and its labels are copied in, and the loss out. Seeds and rates are one upload.
    expected = {"copy": 3, "upload": 1, "graph": 1} | ({} if pure else {"kernel": 1 + updates})
    assert Counter(item.kind for item in done) == expected


READS = {
    "an op": lambda norm, alias: norm.running_mean * 2,
    "values": lambda norm, alias: mg.tensor(norm.running_var.tolist()),
    "a copy": lambda norm, alias: copy.deepcopy(norm).running_mean,
    "a state dict": lambda norm, alias: norm.state_dict()["running_var"],
    "an older view": lambda norm, alias: alias.copy(),
    "a write": lambda norm, alias: norm.reset_running_stats(),
    "a second call": lambda norm, alias: norm(rows(0, 6, 8)).detach(),
}


@pytest.mark.parametrize("momentum", [0.1, None])
@pytest.mark.parametrize("read", READS)
def test_running_statistics_are_never_seen_before_their_update(read, momentum):
    class Reading(nn.BatchNorm1d):
        alias = None

        def forward(self, x):
            if read == "an older view" and self.alias is None:
                self.alias = [self.running_mean[1:]]
            y = super().forward(x)
            if x.requires_grad:
                seen.append(READS[read](self, self.alias and self.alias[0]))
            return y

    seen = []
    assert_like_eager(False, model=lambda: mlp(Reading(8, momentum=momentum)), optimizer=OPTIMIZERS["SGD"])
    for expected, got in zip(seen[:STEPS], seen[STEPS:], strict=True):
        if expected is not None:
            np.testing.assert_allclose(got.numpy(), expected.numpy(), rtol=2e-5, atol=2e-6)


@each_mode
def test_gradients_that_are_kept_stay_as_they_were(pure):
    def keep(run, i):
        if i in (4, 5, 8, 10):
            run.seen += [run.model[0].weight.grad, run.model[2].bias.grad[1:]]

    assert is_replayed(assert_like_eager(pure, between=keep, steps=13).step)


def _replace_data(run):
    run.model[0].weight.data = rows(9, 8, 4)


def _transpose_data(run):
    run.model[0].weight.data = rows(9, 4, 8).T


def _reload(run):
    run.optimizer.load_state_dict(run.optimizer.state_dict())
    run.model.load_state_dict({name: x * 2 for name, x in run.model.state_dict().items()})


def _replace_buffer(run):
    run.model[1].running_mean = rows(9, 8)


def _drop_a_parameter(run):
    run.optimizer.param_groups[0]["params"].pop()


def _empty_caches(run):
    constants._uploads.clear()
    run.seen += [rows(i, 40) for i in range(40)]  # in whatever memory has been freed


CHANGES = [
    _replace_data, _transpose_data, _reload, _replace_buffer, _drop_a_parameter, _empty_caches,
    lambda run: run.optimizer.state.clear(),
    lambda run: run.model.eval(),
    lambda run: mg.cuda.empty_cache(),
    lambda run: run.seen.append(run.model.state_dict()["1.running_var"]),
]  # fmt: skip


@each_mode
@pytest.mark.parametrize("change", CHANGES)
def test_changes_between_replays_are_followed(change, pure):
    options = {"model": lambda: mlp(nn.BatchNorm1d(8)), "optimizer": OPTIMIZERS["SGD"], "steps": 12}
    assert is_replayed(assert_like_eager(pure, between=lambda run, i: i == 6 and change(run), **options).step)


@each_mode
def test_clipping_and_accumulating_come_between_the_graph_and_the_update(pure):
    def clip(run):
        nn.utils.clip_grad_norm_(run.model.parameters(), 0.1)

    assert is_replayed(assert_like_eager(pure, before_update=clip, optimizer=OPTIMIZERS["SGD"]).step)
    assert is_replayed(assert_like_eager(pure, zero=False).step)


@each_mode
@pytest.mark.parametrize("weights", [mg.float32, mg.bfloat16])
def test_loss_scaling_schedules_and_master_weights(weights, pure):
    def run(wrap):
        mg.manual_seed(0)
        model, scaled = mlp().to("cuda", weights), weights is mg.float32
        optimizer = OPTIMIZERS["SGD"](model)
        schedule = optim.lr_scheduler.ExponentialLR(optimizer, 0.8)
        scaler = mg.amp.GradScaler("cuda", init_scale=4, growth_interval=2, enabled=scaled)

        @wrap
        def step(x, y):
            optimizer.zero_grad()
            with mg.amp.autocast("cuda", enabled=scaled):
                loss = F.cross_entropy(model(x), y)
            scaler.scale(loss).backward()
            scaler.step(optimizer) if scaled else optimizer.step()
            scaler.update()
            schedule.step()

        for i in range(STEPS + 2):
            step((rows(i) * (np.inf if scaled and i == 7 else 1)).astype(weights), labels(i))
        return step, np.concatenate([x.numpy().astype(float).ravel() for x in model.parameters()])

    (step, got), (_, expected) = run(mg.compile(pure=pure)), run(lambda f: f)
    assert is_replayed(step)
    np.testing.assert_allclose(got, expected, rtol=2**-7, atol=1e-3)


@each_mode
def test_a_replay_spares_what_another_tape_has_saved(pure):
    def differentiate_across_a_step(run, i):
        x = rows(i, 8).requires_grad_()
        if i:
            run.total.backward()
            run.seen.append(run.x.grad)
        run.x, run.total = x, (x * run.model[1].running_mean * run.model[0].bias.detach()).sum()

    options = {"model": lambda: mlp(nn.BatchNorm1d(8)), "optimizer": OPTIMIZERS["SGD"]}
    assert is_replayed(assert_like_eager(pure, between=differentiate_across_a_step, **options).step)


@each_mode
@pytest.mark.parametrize("bad", ["label", "index"])
def test_a_replay_still_checks_labels_and_indices(bad, pure):
    run, _ = train(mg.compile(pure=pure), steps=0, model=lambda: nn.Sequential(nn.Embedding(3, 4), mlp()))
    for i in range(STEPS):
        run.step(labels(i), labels(i + 1)).item()
    assert is_replayed(run.step)
    loss = run.step(labels(0) + 3 * (bad == "index"), labels(1) + 3 * (bad == "label"))
    with pytest.raises(IndexError, match=bad):
        loss.item()
    mg.cuda.synchronize()


@pytest.mark.parametrize(
    "use", [operator.getitem, F.cross_entropy, F.nll_loss, lambda x, i: F.embedding(i, x)]
)
@pytest.mark.parametrize("result", [lambda x: x + 1, lambda x: None, lambda x: x.sum().backward()])
def test_a_bad_index_raises_though_its_result_is_unused(use, result):
    @mg.compile
    def function(x, index):
        use(y := x * 2, index)
        return result(y)

    for i in range(7):
        function(rows(i, 6, 3).requires_grad_(), labels(i) + 9 * (bad := i % 3 == 0))
        with pytest.raises(IndexError) if bad else contextlib.nullcontext():
            mg.cuda.synchronize()


@each_mode
@pytest.mark.parametrize("mask", ["causal", "padding", "dropout"])
def test_attention_is_replayed(mask, pure):
    def attend(x, allowed):
        options = {"causal": {"is_causal": True}, "padding": {"attn_mask": allowed}}.get(mask)
        y = F.scaled_dot_product_attention(x * 2, x, x, **options or {"dropout_p": 0.5})
        (y * y).mean().backward()
        return x.grad

    results = []
    with standing_in():
        for function in attend, mg.compile(attend, pure=pure):
            mg.manual_seed(0)
            for i in range(8):
                x = rows(i, 2, 2, 4 if mask == "dropout" else 64, 8).astype(mg.bfloat16).requires_grad_()
                allowed = mg.broadcast_to(rows(i, 2, 1, 1, 64) > 0, (2, 2, 64, 64))
                results.append(function(x, allowed).numpy().astype(float))
    assert is_replayed(function) and "no CUDA graph" not in function.explain()
    np.testing.assert_allclose(results[8:], results[:8], atol=2**-7 * np.abs(results).max())


def test_a_graph_keeps_the_cudnn_handle_of_a_thread_that_has_ended():
    def convolve(x):
        return mg.tanh(F.conv2d(mg.tanh(x), weight))

    def warm_up():
        for i in range(7):
            compiled(rows(i, 1, 2, 3, 3))
        return weakref.ref(library.found().handle())

    weight, compiled = rows(0, 2, 2, 2, 2), mg.compile(convolve, pure=True)
    with standing_in(), ThreadPoolExecutor(1) as pool:
        handle = pool.submit(contextvars.copy_context().run, warm_up).result()
        pool.shutdown()
        gc.collect()
        assert is_replayed(compiled) and handle() is not None
        mg.cuda.empty_cache()
        assert handle() is None


@each_mode
@pytest.mark.parametrize("calls", [1, 3])
def test_a_module_replays_both_passes(driver, calls, pure):
    """Called several times before a backward pass, it must not overwrite what it has saved."""
    results = []
    for wrap in (lambda f: f, mg.compile(pure=pure)):
        mg.manual_seed(0)
        model = wrap(nn.Sequential(*mlp(nn.Dropout()), nn.Tanh()).to("cuda"))
        for i in range(STEPS + 3):
            model.zero_grad()
            inputs = [rows(i + k) for k in range(calls)]
            with driver.recording() as done:
                sum(model(x).sum() for x in inputs).backward()
            results += [x.grad.numpy() for x in model.parameters()]
    assert sum(item.kind == "graph" for item in done) == 2 * calls
    for expected, got in zip(results, results[len(results) // 2 :], strict=False):
        np.testing.assert_allclose(got, expected, rtol=2e-5, atol=2e-6)


def layers(x):
    for _ in range(3):
        x = mg.tanh(x @ x.T) @ x
    return x


def assert_calls_agree(function, pure, inputs=None):
    compiled, inputs = mg.compile(function, pure=pure), inputs or [rows(i) for i in range(STEPS)]
    for x, got in zip(inputs, list(map(compiled, inputs)), strict=True):
        np.testing.assert_allclose(got.numpy(), function(x).numpy(), rtol=1e-4, atol=1e-5)
    return compiled


@each_mode
def test_loops_and_branches(pure):
    def looping(x):
        return mg.scan(lambda carry, row: (layers(carry + row), carry.sum()), x, x)[0]

    def branching(x):
        return mg.cond(x.sum() > 0, layers, lambda y: layers(-2 * y), x)

    assert is_replayed(assert_calls_agree(looping, pure, [rows(i, 2, 4) / 9 for i in range(7)]))
    assert_calls_agree(branching, pure)


@each_mode
def test_inputs_in_any_layout_and_results_that_are_views(pure):
    for view in (lambda x: x[::2, ::-1], lambda x: x.T, lambda x: mg.broadcast_to(x[0], (5, 4))):
        assert is_replayed(
            assert_calls_agree(lambda x: layers(x)[::-1, 1], pure, [view(rows(i)) for i in range(8)])
        )
    compiled = mg.compile(lambda x: (layers(x), x.T), pure=pure)
    for i in range(STEPS):
        compiled(x := rows(i))[1][0] = 7
        assert x[:, 0].tolist() == [7] * 6


@each_mode
@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: mg.sort(layers(x)), "sort calls a library"),
        (lambda x: layers(x.astype(mg.complex64)), "capturing it failed with NotImplementedError"),
    ],
)
def test_what_cannot_be_captured_runs_as_usual(function, reason, pure):
    assert reason in assert_calls_agree(function, pure).explain()
    assert is_replayed(assert_calls_agree(layers, pure))


@each_mode
def test_a_capture_that_cuda_invalidates_leaves_the_stream_usable(driver, monkeypatch, pure):
    def wait(item):
        if capture.get() and item.kind == "library":
            devices.cupy().cuda.runtime.deviceSynchronize()

    with monkeypatch.context() as patch:
        patch.setattr(work, "interceptors", [wait, *work.interceptors])
        patch.setattr("traceback.print_exc", lambda: None)
        assert "capturing it failed" in assert_calls_agree(layers, pure).explain()
    assert is_replayed(assert_calls_agree(layers, pure))


@each_mode
def test_a_frozen_seed_is_caught_by_the_first_replay(monkeypatch, pure):
    honest = dropout.seed_arguments
    monkeypatch.setattr(dropout, "seed_arguments", lambda seed: (None, 1) if capture.get() else honest(seed))
    with pytest.warns(RuntimeWarning, match="its first replay differed"):
        run = assert_like_eager(
            pure, model=lambda: mlp(nn.Dropout(), nn.BatchNorm1d(8)), optimizer=OPTIMIZERS["SGD"]
        )
    assert "no CUDA graph" in run.step.explain()


def test_switches_streams_and_threads(driver):
    compiled, x = assert_calls_agree(layers, True), rows(0)
    exact = compiled(x).numpy()
    mg.backends.cuda.matmul.allow_tf32 = True
    assert (compiled(x).numpy() != exact).any()
    mg.backends.cuda.matmul.allow_tf32 = False
    with devices.cupy().cuda.Stream(non_blocking=True) as stream, driver.recording() as done:
        assert all((compiled(x).numpy() == exact).all() for _ in range(5))
    assert {item.stream for item in done if item.kind in ("graph", "kernel")} == {stream.ptr}
    assert is_replayed(assert_calls_agree(layers, True, [rows(i).to("cuda:1") for i in range(6)]))

    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(compiled, inputs := [rows(i) for i in range(30)]))
    for x, y in zip(inputs, results, strict=True):
        np.testing.assert_allclose(y.numpy(), layers(x).numpy(), rtol=1e-4, atol=1e-5)
    mg.backends.cuda.graphs.enabled = False
    with driver.recording() as done:
        compiled(x)
    assert all(item.kind != "graph" for item in done)


def test_waiting_ops_keep_the_switches_that_they_were_called_under(driver):
    def function(x, images):
        mg.backends.cuda.matmul.allow_tf32 = True
        rough = x @ x.T + 1
        mg.backends.cuda.matmul.allow_tf32 = False
        return rough, x @ x.T + 1, F.conv2d(images, images) + 1

    compiled, inputs = mg.compile(function), (rows(0), rows(1, 2, 2, 3, 3))
    for enabled in (True, False):
        with standing_in(), mg.backends.cudnn.flags(enabled=enabled):
            expected = function(*inputs)
            for _ in range(3):
                with driver.recording() as done:
                    got = compiled(*inputs)
                assert any("cudnn" in item.name for item in done) == enabled
                assert [x.tolist() for x in got[:2]] == [x.tolist() for x in expected[:2]]
    assert expected[0].tolist() != expected[1].tolist()


@pytest.mark.parametrize(
    ("name", "precision", "with_cudnn", "pure"),
    [
        ("cnn", "float32", False, False),
        ("cnn", "float32", True, True),
        ("cnn", "bfloat16", True, False),
        ("lstm", "float32", False, True),
        ("lstm", "float32", True, False),
        ("gpt", "bfloat16", True, False),
    ],
)
def test_a_whole_network_is_one_graph(driver, name, precision, with_cudnn, pure):
    losses = []
    with standing_in(), mg.backends.cudnn.flags(enabled=with_cudnn):
        for wrap in (lambda f: f, mg.compile(pure=pure)):
            step = NETWORKS[name](Framework("minigrad", tiny=True, device="cuda", batch_scale=0.5))
            step.optimizer = optim.SGD(step.model.parameters(), 0.002)
            if precision != "float32":
                step.loss = mg.amp.autocast("cuda", getattr(mg, precision))(step.loss)
            step = wrap(step)
            for _ in range(6):
                with driver.recording() as done:
                    loss = step()
                losses.append(loss.item())
                del loss
    kinds = Counter(item.kind for item in done)
    assert (kinds["graph"], kinds["library"], kinds["kernel"]) == (1, 0, not pure)
    np.testing.assert_allclose(losses[6:], losses[:6], rtol=1e-3 if precision == "float32" else 1e-2)
    assert losses[5] < losses[0]


def test_a_written_argument_may_be_seen_through_another():
    def blend(total, view):
        total += layers(total)
        return layers(view)

    compiled = mg.compile(blend, pure=True)
    for shared in (False, True):
        for i in range(STEPS):
            a, b = rows(i), rows(i)
            got, expected = (f(x, x[:] if shared else x + 1) for f, x in ((compiled, a), (blend, b)))
            np.testing.assert_allclose(
                [got.numpy(), a.numpy()], [expected.numpy(), b.numpy()], rtol=1e-4, atol=1e-5
            )
    assert is_replayed(compiled)


def test_a_graphs_memory_is_counted_and_given_back_when_it_runs_short():
    x, compiled = rows(0, 64, 4), mg.compile(layers, pure=True)
    layers(x)
    gc.collect()
    mg.cuda.empty_cache()
    before = mg.cuda.memory_allocated()
    for _ in range(6):
        compiled(x)
    assert is_replayed(compiled) and mg.cuda.memory_allocated() >= before + 2 * 64 * 64 * 4
    with pytest.raises(MemoryError):
        mg.empty(1 << 40, mg.uint8, device="cuda")
    assert mg.cuda.memory_allocated() == before
    np.testing.assert_allclose(compiled(x).numpy(), layers(x).numpy(), rtol=1e-4, atol=1e-5)


def test_no_graph_where_copies_would_cost_more_or_nothing_stays(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(replayed, "BYTES_PER_LAUNCH", 1)
        assert "copying its arrays would take longer" in assert_calls_agree(layers, True).explain()
    compiled = mg.compile(layers, pure=True)
    for i in range(8 * replayed.MOST_CAPTURES):
        mg.backends.cuda.matmul.allow_tf32 = i // 4 % 2 == 0
        compiled(rows(0))
    assert "keep changing" in compiled.explain()


@each_mode
@pytest.mark.parametrize("form", ["tanh", "none"])
@pytest.mark.parametrize("dtype", [mg.bfloat16, mg.float32])
def test_gelu_joins_the_product_only_in_its_tanh_form_and_16_bits(driver, dtype, form, pure):
    x, weight, bias = (rows(i, *shape).astype(dtype) for i, shape in enumerate([(2, 3, 4), (8, 4), (8,)]))
    mg.backends.cuda.graphs.enabled = False
    compiled = mg.compile(lambda x: F.gelu(F.linear(x, weight, bias), approximate=form), pure=pure)
    for _ in range(4):
        with driver.recording() as done:
            y = compiled(x)
    fused = form == "tanh" and dtype is mg.bfloat16
    assert [item.details[-1] for item in done if item.kind == "library"] == [36 if fused else 4]
    wide = [each.to("cpu").astype(float) for each in (x, weight, bias)]
    exact = F.gelu(F.linear(*wide), approximate=form).numpy()
    np.testing.assert_allclose(
        y.numpy().astype(float), exact, atol=2e-2 if dtype is mg.bfloat16 else 1e-5, rtol=2**-7
    )
