import math
import pickle

import numpy as np
import pytest

import minigrad as mg
from minigrad._base import dispatch
from minigrad._base.trees import map_tree
from tests import emulator
from tests.helpers import assert_close, leaf
from tests.optim.signatures import arguments

CONFIGURATIONS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"betas": (0.5, 0.6), "eps": 1e-3, "weight_decay": 0.1, "amsgrad": True}),
    ("Adam", {"weight_decay": 0.1, "decoupled_weight_decay": True, "maximize": True}),
    ("AdamW", {}),
    ("AdamW", {"weight_decay": 0.3, "amsgrad": True, "foreach": False}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.8, "eps": 1e-3, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    ("RMSprop", {"centered": True, "maximize": True}),
    ("Adagrad", {}),
    ("Adagrad", {"lr_decay": 0.1, "weight_decay": 0.1, "initial_accumulator_value": 0.5, "maximize": True}),
    ("Adadelta", {}),
    ("Adadelta", {"rho": 0.5, "eps": 1e-3, "weight_decay": 0.1, "maximize": True}),
    ("Adamax", {}),
    ("Adamax", {"betas": (0.5, 0.6), "weight_decay": 0.1, "maximize": True}),
    ("RAdam", {"weight_decay": 0.1}),
    ("RAdam", {"betas": (0.5, 0.9), "weight_decay": 0.1, "decoupled_weight_decay": True, "maximize": True}),
]
ADAPTIVE = ["Adam", "AdamW", "RMSprop", "Adagrad", "LAMB"]
START = [np.array([0.5, -1.0, 2.0]), np.array(0.3), np.array([1 + 1j, -0.5j])]


def make(lib, name, options, **placement):
    params = [lib.tensor(values, requires_grad=True, **placement) for values in START]
    groups = [{"params": params[:1], "lr": 0.05}, {"params": params[1:]}]
    return params, getattr(lib.optim, name)(groups, lr=0.01, **options)


def train(lib, params, optimizer, steps):
    for step in steps:
        optimizer.zero_grad()
        sum(lib.sin(abs(p) * (1 + step % 3)).sum() for p in params[: 1 + step % 4]).backward()
        optimizer.step()


@pytest.mark.parametrize(("name", "options"), CONFIGURATIONS)
def test_50_steps_match_pytorch(name, options, torch, device):
    ours, theirs = make(mg, name, options, device=device), make(torch, name, options)
    train(mg, *ours, range(50))
    train(torch, *theirs, range(50))
    for p, t in zip(ours[0], theirs[0], strict=True):
        assert_close(p, t.detach(), 1e-9)


@pytest.mark.parametrize(
    ("name", "options"), [*CONFIGURATIONS, ("LAMB", {"weight_decay": 0.1}), ("NAdam", {})]
)
def test_a_state_dict_resumes_exactly(name, options, device, tmp_path):
    (params, optimizer), (resumed, other) = (make(mg, name, options, device=device) for _ in range(2))
    train(mg, params, optimizer, range(5))
    state = optimizer.state_dict()
    for new, old in zip(resumed, params, strict=True):
        new.data = old
    train(mg, params, optimizer, range(5, 10))
    mg.save(state, tmp_path / "state")
    other.load_state_dict(mg.load(tmp_path / "state"))
    train(mg, resumed, other, range(5, 10))
    assert [p.tolist() for p in resumed] == [p.tolist() for p in params]


@pytest.mark.parametrize(("name", "options"), CONFIGURATIONS)
def test_state_dicts_cross_to_and_from_pytorch(name, options, torch):
    ours, theirs, back = make(mg, name, options), make(torch, name, options), make(torch, name, options)
    train(torch, *theirs, range(5))
    ours[1].load_state_dict(theirs[1].state_dict())
    back[1].load_state_dict(
        map_tree(lambda x: torch.tensor(x.numpy()) if isinstance(x, mg.Tensor) else x, ours[1].state_dict())
    )
    for p, t, b in zip(ours[0], theirs[0], back[0], strict=True):
        p.data, b.data = t.detach().numpy(), t.detach().clone()
    for lib, pair in ((mg, ours), (torch, theirs), (torch, back)):
        train(lib, *pair, range(5, 10))
    for p, t, b in zip(ours[0], theirs[0], back[0], strict=True):
        assert_close(p, t.detach(), 1e-9)
        assert_close(b.detach(), t.detach(), 1e-9)


@pytest.mark.parametrize(
    "name", ["SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "Adadelta", "Adamax", "NAdam", "RAdam"]
)
def test_signatures_and_options_are_pytorchs(name, torch):
    assert arguments(getattr(mg.optim, name)) == arguments(getattr(torch.optim, name))
    assert make(mg, name, {})[1].defaults == make(torch, name, {})[1].defaults


@pytest.mark.parametrize("options", [{}, {"weight_decay": 0.1, "momentum_decay": 0.5, "maximize": True}])
def test_nadam_follows_each_parameters_own_momenta(options, torch, request):
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    torch.set_default_dtype(torch.float64)  # in which it keeps the product of the momenta
    found = []
    for lib in mg, torch:
        params = [lib.tensor(START[0] * k, requires_grad=True) for k in (1, 2)]
        optimizer = lib.optim.NAdam(params, **options)
        for step in range(12):
            optimizer.zero_grad()
            optimizer.param_groups[0]["betas"] = 0.9 - step / 20, 0.99
            sum(lib.sin(p).sum() for p in (params if step > 1 else [params[step]])).backward()
            optimizer.step()
        found.append([p.tolist() for p in params])
    assert_close(*found, 1e-9)
    mg.optim.NAdam([mg.tensor(START[0], requires_grad=True) for _ in params]).load_state_dict(
        optimizer.state_dict()
    )


@pytest.mark.parametrize(
    "options", [{}, {"nesterov": False, "adjust_lr_fn": "match_rms_adamw", "ns_steps": 2}]
)
@pytest.mark.parametrize("shape", [(3, 5), (6, 2)])
def test_muon_matches_pytorch_without_its_rounding(shape, options, torch, device, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)
    start, found = np.random.default_rng(0).standard_normal(shape), []
    for lib, placement in (mg, {"device": device}), (torch, {}):
        p = lib.tensor(start, requires_grad=True, **placement)
        train(lib, [p], lib.optim.Muon([p], 0.05, **options), range(8))
        found.append(p.tolist())
    assert_close(*found, 1e-9)
    with pytest.raises(ValueError, match="only real matrices"):
        mg.optim.Muon([leaf([1.0])])


@pytest.mark.parametrize("dtype", [mg.float32, mg.float16])
@pytest.mark.parametrize("name", ["Adadelta", "Adamax", "NAdam", "RAdam"])
def test_cpu_kernels_follow_their_references(name, dtype):
    values = np.random.default_rng(0).standard_normal((8, 37))
    params = [mg.tensor(values[0, :n], dtype, requires_grad=True) for n in (37, 5)]
    optimizer = getattr(mg.optim, name)(params, weight_decay=0.1)
    with dispatch.settings(any_size=True, check=True, log=(log := [])):
        for grad in values[1:]:
            for p in params:
                p.grad = mg.tensor(grad[: p.size], dtype)
            optimizer.step()
    assert sum(call.name.endswith("_step") and call.kernel is not None for call in log) == 7


def lamb_by_loops(w, grads, lr, eps=1e-6, weight_decay=0, bias_correction=True, **limits):
    w, m, v = list(w), [0.0] * len(w), [0.0] * len(w)
    clip = limits.get("clip_gradient", math.inf)
    for t, grad in enumerate(grads, 1):
        u = []
        for i, g in enumerate(grad):
            g = max(-clip, min(clip, g * limits.get("rescale_grad", 1)))
            m[i], v[i] = 0.9 * m[i] + 0.1 * g, 0.999 * v[i] + 0.001 * g * g
            mean, square = (m[i] / (1 - 0.9**t), v[i] / (1 - 0.999**t)) if bias_correction else (m[i], v[i])
            u.append(mean / (math.sqrt(square) + eps) + weight_decay * w[i])
        r1 = min(max(math.hypot(*w), limits.get("lower_bound", 0)), limits.get("upper_bound", math.inf))
        ratio = r1 / math.hypot(*u) if r1 and math.hypot(*u) else 1
        w = [x - lr * ratio * step for x, step in zip(w, u, strict=True)]
    return w


@pytest.mark.parametrize("start", [[0.5, -1.0, 2.0], [0.0, 0.0, 0.0], [0.3]])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weight_decay": 0.1, "bias_correction": False, "eps": 1e-2, "upper_bound": 0.4},
        {"rescale_grad": 3, "clip_gradient": 1.5, "lower_bound": 1},
    ],
)
def test_lamb_matches_a_plain_loop(start, options, device):
    grads = np.random.default_rng(0).normal(size=(50, len(start)))
    grads[0] = 0
    p = leaf(start if len(start) > 1 else start[0], device)
    optimizer = mg.optim.LAMB([p], 0.02, **options)
    for grad in grads:
        p.grad = mg.tensor(grad.reshape(p.shape), device=device)
        optimizer.step()
    assert_close(p.reshape(-1), lamb_by_loops(start, grads, 0.02, **options), 1e-9)


@pytest.mark.parametrize("name", ADAPTIVE)
@pytest.mark.parametrize(("dtype", "huge"), [(mg.float32, 1e20), (mg.float32, -3e38), (mg.float64, 1e300)])
def test_a_gradient_whose_square_overflows_steps_like_any_large_one(name, dtype, huge, device):
    def path(size, dtype):
        p = leaf([1, 1], device, dtype)
        optimizer, found = getattr(mg.optim, name)([p], lr=0.01), []
        for _ in range(8):
            p.grad = mg.tensor([size, 0.5], device=device)
            optimizer.step()
            found.append(p.tolist())
        assert all(np.isfinite(x).all() for x in optimizer.state[p].values())
        return np.array(found)

    got, expected = path(huge, dtype), path(math.copysign(1e10, huge), mg.float64)
    assert_close(got[:3], expected[:3], 1e-5)
    assert (np.diff(got[:, 0]) * np.sign(huge) < -1e-3).all()


def test_an_infinite_gradient_is_not_hidden(device):
    p = leaf([1, 1], device)
    p.grad = mg.tensor([np.inf, 1], device=device)
    with np.errstate(invalid="ignore"):
        mg.optim.Adam([p]).step()
    assert np.isnan(p).tolist() == [True, False]


def test_centered_rmsprop_survives_a_constant_gradient():
    p = leaf(np.zeros(50), dtype=mg.float32)
    optimizer, p.grad = mg.optim.RMSprop([p], alpha=0.6, centered=True), np.linspace(0.1, 3, 50)
    for _ in range(60):
        optimizer.step()
    assert np.isfinite(p).all()


@pytest.mark.parametrize("name", ["SGD", *ADAPTIVE])
@pytest.mark.parametrize("dtype", [mg.float16, mg.bfloat16])
def test_16_bit_parameters_have_float32_state(name, dtype, device):
    narrow, wide = (
        [leaf([1, 2], device, d), leaf(3, device, d), leaf([], device, d)] for d in (dtype, mg.float32)
    )
    for params in (wide, narrow):
        optimizer = getattr(mg.optim, name)(params, lr=0.1, **({"momentum": 0.9} if name == "SGD" else {}))
        for p in params:
            p.grad = mg.full_like(p, 2**-13)
        optimizer.step()
    optimizer.load_state_dict(optimizer.state_dict())
    for p, w in zip(narrow, wide, strict=True):
        assert (p.dtype, p.tolist()) == (dtype, w.astype(dtype).tolist())
        assert {x.dtype for key, x in optimizer.state[p].items() if key != "step"} == {np.dtype("float32")}


@pytest.mark.parametrize("name", ["SGD", *ADAPTIVE])
def test_a_clipped_step_makes_no_host_sync(name, cuda):
    with emulator.emulating():
        params, optimizer = make(mg, name, {}, device="cuda:1")
        for p in params:
            p.grad = mg.ones_like(p)
        before = emulator.counts["sync"]
        mg.nn.utils.clip_grad_norm_(params, 1)
        mg.nn.utils.clip_grad_value_(params[:2], 1)
        optimizer.step()
        assert emulator.counts["sync"] == before


@pytest.mark.parametrize("name", ADAPTIVE)
def test_pickling_keeps_parameters_and_state_together(name, device):
    original = make(mg, name, {}, device=device)
    train(mg, *original, range(4))
    copied = pickle.loads(pickle.dumps(original))
    for pair in (original, copied):
        train(mg, *pair, range(4))
    assert [p.tolist() for p in copied[0]] == [p.tolist() for p in original[0]]


def test_state_must_fit_its_parameter_unless_the_step_is_a_users():
    class Factored(mg.optim.Optimizer):
        def step(self):
            pass

    p = leaf([[1.0, 2.0]])
    for optimizer in (adam := mg.optim.Adam([p]), own := Factored([p], {})):
        optimizer.state[p]["rows"] = mg.ones(1)
    own.load_state_dict(own.state_dict())
    assert own.state[p]["rows"].tolist() == [1]
    with pytest.raises(ValueError, match="rows has shape"):
        adam.load_state_dict(adam.state_dict())


def test_named_parameters():
    model = mg.nn.Linear(2, 2)
    named = mg.optim.Adam(model.named_parameters())
    named.load_state_dict(mg.optim.Adam(model.parameters()).state_dict())
    assert named.state_dict()["param_groups"][0]["param_names"] == ["weight", "bias"]
    with pytest.raises(ValueError, match="every parameter"):
        named.add_param_group({"params": leaf([1.0])})


def test_float16_adam(device):
    p = leaf([1, 1], device, mg.float16)
    p.grad = mg.tensor([0, 1e-3], device=device)
    mg.optim.Adam([p], lr=1e-3).step()
    assert p.tolist() == np.float16([1, 0.999]).tolist()


def test_a_step_between_forward_and_backward_leaves_the_gradient_right():
    p = leaf([1.0])
    p.grad, loss = [1.0], p * p
    mg.optim.SGD([p]).step()
    p.grad = None
    loss.backward()
    assert p.item() < 1 and p.grad.item() == 2


@pytest.mark.parametrize(
    ("build", "error", "pattern"),
    [
        (lambda p: mg.optim.SGD(p), TypeError, "list of tensors"),
        (lambda p: mg.optim.SGD(iter([])), ValueError, "no parameters"),
        (lambda p: mg.optim.SGD([p, p]), ValueError, "twice"),
        (lambda p: mg.optim.SGD([p * 2]), ValueError, "leaves"),
        (lambda p: mg.optim.SGD([p], nesterov=True), ValueError, "nesterov"),
        (lambda p: mg.optim.Adam([{"params": [p], "lr": -1}]), ValueError, "lr must be at least 0"),
        (lambda p: mg.optim.Adam([p], betas=(0.9, 1)), ValueError, "betas"),
        (lambda p: mg.optim.AdamW([p], capturable=True), ValueError, "AdamW: capturable"),
        (lambda p: mg.optim.SGD([{"params": p, "differentiable": True}]), ValueError, "differentiable"),
        (lambda p: mg.optim.SGD([{"lr": 1}]), KeyError, "needs"),
        (lambda p: mg.optim.SGD([p]).load_state_dict({"weight": p}), KeyError, "param_groups"),
        (lambda p: mg.optim.RMSprop([p], alpha=2), ValueError, "alpha"),
        (lambda p: mg.optim.Adagrad([p], lr_decay=-1), ValueError, "lr_decay"),
        (lambda p: mg.optim.LAMB([p], lower_bound=2, upper_bound=1), ValueError, "lower_bound"),
        (lambda p: mg.optim.Adam([p]).load_state_dict(mg.optim.SGD([p]).state_dict()), ValueError, "another"),
    ],
)
def test_bad_arguments(build, error, pattern):
    with pytest.raises(error, match=pattern):
        build(leaf([1.0]))


@pytest.mark.parametrize("dtype", [mg.float32, mg.float16, mg.complex64])
@pytest.mark.parametrize("kind", [mg.optim.Adam, mg.optim.Adagrad, mg.optim.RMSprop])
def test_small_parameters_step_together_as_they_do_alone(kind, dtype):
    rng = np.random.default_rng(0)
    values = [rng.standard_normal(shape) for shape in [(2, 3), (), (0,), (3, 4)]]
    together, alone = ([leaf(np.asarray(x).T, dtype=dtype) for x in values] for _ in range(2))
    optimizers = [kind(together, lr=0.1), *(kind([p], lr=0.1) for p in alone)]
    for _ in range(3):
        for p, q in zip(together, alone, strict=True):
            p.grad = q.grad = rng.standard_normal(p.shape)
        for optimizer in optimizers:
            optimizer.step()
    assert [p.tolist() for p in together] == [p.tolist() for p in alone]


def test_parameters_that_share_memory_each_take_their_step():
    first = mg.nn.Parameter(mg.zeros(1))
    params = [first, mg.nn.Parameter(first), mg.nn.Parameter(first)]
    for p in params:
        p.grad = [1.0]
    mg.optim.Adam(params, lr=1.0).step()
    assert first.item() == pytest.approx(-3)
