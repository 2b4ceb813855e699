import copy
import dataclasses
import pickle
import random
from collections import namedtuple

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.testing import gradcheck, gradgradcheck
from tests.helpers import leaf


@pytest.mark.parametrize("name", ["Sequential", "ModuleList"])
def test_lists_behave_as_pytorch_s(torch, name):
    def play(nn):
        layers = [nn.Linear(1, n) for n in range(1, 8)]
        make = nn.ModuleList if name == "ModuleList" else lambda items: nn.Sequential(*items)
        held = make(layers[:3])
        held.insert(1, layers[3])
        del held[0]
        held += make(layers[4:6])
        popped = held.pop(-2)
        held[0] = layers[6]
        held = held + held[1:3]
        del held[1:2]
        shapes = [(key, tuple(value.shape)) for key, value in held.state_dict().items()]
        return shapes, len(held), popped.out_features, list(held[1:].state_dict())

    assert play(nn) == play(torch.nn)


def test_dicts_and_parameter_lists_behave_as_pytorch_s(torch):
    def play(lib):
        model = lib.nn.Module()
        model.heads = lib.nn.ModuleDict({"b": lib.nn.Linear(1, 1), "none": None, "a": lib.nn.PReLU()})
        model.heads.update([("c", model.heads.pop("b"))])
        model.named = lib.nn.ParameterDict({"z": lib.ones(1), "y": lib.ones(2)})
        model.named |= {"x": lib.ones(3)}
        model.named.setdefault("w", lib.ones(4))
        del model.named["z"]
        model.listed = lib.nn.ParameterList([lib.ones(1)]).append(lib.ones(2))
        found = model.get_submodule("heads.c"), model.get_parameter("listed.1"), model.get_submodule("")
        assert [id(x) for x in found] == [id(model.heads.c), id(model.listed[-1]), id(model)]
        return list(model.state_dict()), list(model.heads), list(model.named.keys()), "y" in model.named

    assert play(mg) == play(torch)


def test_a_refused_item_changes_nothing():
    held = nn.ModuleList([nn.ReLU(), None])
    for change in (lambda: held.insert(0, 3), lambda: held.extend([nn.ReLU(), "relu"])):
        with pytest.raises(TypeError, match=r"ModuleList: item \d must be a Module"):
            change()
    assert [type(item) for item in held] == [nn.ReLU, type(None)]


def test_casts_and_lookups():
    model = nn.Sequential(nn.BatchNorm1d(2))
    for method, dtype in {
        "double": mg.float64,
        "half": mg.float16,
        "bfloat16": mg.bfloat16,
        "float": "f4",
    }.items():
        assert getattr(model, method)().get_parameter("0.weight").dtype == dtype
        assert model.get_buffer("0.running_var").dtype == (dtype if method == "double" else mg.float32)
    assert model[0].num_batches_tracked.dtype == mg.int64
    with pytest.raises(AttributeError, match=r"no parameter named '0\.running_var'"):
        model.get_parameter("0.running_var")


def two_in_two_out(lib):
    class Layer(lib.nn.Module):
        def forward(self, a, count, b, shift=0):
            return a * b * count + shift, b * b, "label"

    return Layer()


@pytest.mark.parametrize("tracked", [(True, True), (False, True)])
def test_hooks_see_and_change_what_pytorch_s_do(torch, device, tracked):
    def play(lib, device):
        log, layer = [], two_in_two_out(lib)

        def note(*values):
            log.append([x.tolist() if hasattr(x, "tolist") else x for x in values])

        def scaled(grads, factor):
            note(*grads)
            return tuple(None if g is None else g * factor for g in grads)

        layer.register_forward_pre_hook(lambda m, args: note(*args))
        layer.register_forward_pre_hook(
            lambda m, args, kwargs: ((args[0] + 1, *args[1:]), {"shift": 5}), prepend=True, with_kwargs=True
        )
        layer.register_forward_hook(lambda m, args, kwargs, y: note(kwargs, *y), with_kwargs=True)
        layer.register_forward_hook(lambda m, args, y: (y[0] * 2, *y[1:]), prepend=True)
        layer.register_full_backward_pre_hook(lambda m, out: scaled(out, 3))
        layer.register_full_backward_hook(lambda m, into, out: note(*into, *out))
        layer.register_full_backward_hook(lambda m, into, out: scaled(into, 7), prepend=True)
        a, b = (
            lib.tensor([x], device=device, requires_grad=t) for x, t in zip((2.0, 3.0), tracked, strict=True)
        )
        (layer(a, 4, b)[0] + b).sum().backward()
        note(a.grad, b.grad)
        return log

    assert play(mg, device) == play(torch, "cpu")


def test_a_backward_hook_runs_when_no_argument_has_a_gradient():
    seen, layer = [], nn.Linear(1, 1)
    layer.register_full_backward_hook(lambda m, into, out: seen.append((into, out[0].tolist())))
    layer(mg.ones(1, mg.float32)).sum().backward()
    assert seen == [((None,), [1])]
    assert layer.bias.grad.tolist() == [1]


@pytest.mark.parametrize("dtype", [float, complex])
def test_watching_leaves_gradients_right_at_every_order(device, dtype):
    layer = two_in_two_out(mg)
    layer.register_full_backward_hook(lambda m, into, out: into)
    inputs = [
        leaf(np.array([1, 2]) * (1 + 1j if dtype is complex else 1) + n, device, dtype) for n in range(2)
    ]
    for check in (gradcheck, gradgradcheck):
        check(lambda a, b: mg.checkpoint(layer, a, 2, b)[:2], inputs)


def test_a_watched_layer_may_work_in_place():
    layer, x = nn.ReLU(inplace=True), leaf([-1, 2])
    layer.register_full_backward_hook(lambda *_: None)
    h = x * 1
    y = layer(h)
    y *= 3
    y.sum().backward()
    assert (h.tolist(), x.grad.tolist()) == ([0, 2], [0, 3])


def test_always_call_runs_once_whatever_raises():
    seen, layer = [], nn.Unflatten(0, (2, 2))
    layer.register_forward_hook(lambda m, args, y: seen.append(y is None), always_call=True)
    layer.register_forward_hook(lambda *_: 1 / 0)
    with pytest.raises(RuntimeError, match="must multiply"):
        layer(mg.ones(3))
    with pytest.raises(ZeroDivisionError):
        layer(mg.ones(4))
    assert seen == [True, False]


def doubled(module, args, result):
    return result * 2


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_hooks_and_handles_of_its_own(clone):
    layer = nn.Identity()
    layer.handle = layer.register_forward_hook(doubled)
    twin = clone(layer)
    layer.handle.remove()
    with twin.register_forward_hook(doubled):
        assert (layer(1), twin(1)) == (1, 4)
    twin.handle.remove()
    assert twin(1) == 1


@pytest.mark.parametrize("returned", [(), (np.ones(3),)])
def test_a_backward_hook_must_return_gradients_that_fit(returned):
    layer = nn.Tanh()
    layer.register_full_backward_hook(lambda *_: returned)
    with pytest.raises(RuntimeError, match="Tanh: a backward hook must"):
        layer(leaf([1, 2])).sum().backward()


@pytest.mark.parametrize("blanks", [[], [None]])
def test_a_module_list_follows_a_plain_list(blanks):
    rng, held, plain = random.Random(0), nn.ModuleList(), []
    for _ in range(150):
        index, item = rng.randint(-6, 6), rng.choice([nn.ReLU(), nn.Tanh(), *blanks])
        if rng.random() < 0.7:
            held.insert(index, item)
            plain.insert(index, item)
        else:
            key = index if abs(index) < len(plain) else slice(index, None, rng.choice([-2, 1, 3]))
            del held[key], plain[key]
        assert [held[i] for i in range(len(held))] == plain
        assert list(held.named_children()) == [(str(i), x) for i, x in enumerate(plain) if x is not None]


def test_items_can_be_set_and_deleted_as_attributes():
    held = nn.Sequential({"a": nn.ReLU(), "b": nn.Tanh()})
    held.a = None
    held.c, held.a = nn.GELU(), nn.ELU()
    twin = copy.copy(held).append(nn.ReLU())
    del held.b
    assert ([type(x) for x in held], len(twin)) == ([nn.ELU, nn.GELU], 4)


Pair = namedtuple("Pair", "a b")


@dataclasses.dataclass(frozen=True)
class Record:
    a: object
    b: object


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (lambda a, b: {"a": a, "note": "text", "b": b}, lambda x: (x["a"], x["b"])),
        (lambda a, b: [a, {"deep": (b,)}], lambda x: (x[0], x[1]["deep"][0])),
        (Pair, lambda x: (x.a, x.b)),
        (Record, lambda x: (x.a, x.b)),
    ],
)
def test_backward_hooks_look_inside_containers(pack, unpack, device):
    class Layer(nn.Module):
        def forward(self, given):
            a, b = unpack(given)
            return pack(a * b, b * 5)

    seen, layer, a, b = [], Layer(), leaf(2, device), leaf(3, device)
    layer.register_full_backward_pre_hook(lambda m, out: (out[0], out[1] * 10))
    layer.register_full_backward_hook(lambda m, into, out: seen.extend(g.item() for g in (*into, *out)))
    layer.register_full_backward_hook(lambda m, into, out: (-into[0], into[1]))
    given = pack(a, b)
    sum(unpack(layer(given))).backward()
    assert (seen, a.grad.item(), b.grad.item()) == ([3, 52, 1, 10], -3, 52)
    assert unpack(given)[0] is a and unpack(given)[1] is b


def test_a_backward_hook_sees_an_lstm_s_state():
    seen, lstm = [], nn.LSTM(1, 2, dtype=mg.float64)
    x, h, c = leaf(np.ones((3, 1))), leaf(np.ones((1, 2))), leaf(np.ones((1, 2)))
    expected = mg.autograd.grad(lstm(x, (h, c))[1][1].sum(), (x, h, c))
    lstm.register_full_backward_hook(lambda m, into, out: seen.append((into, out)))
    lstm(x, (h, c))[1][1].sum().backward()
    ((into, out),) = seen
    assert [g.tolist() for g in into] == [g.tolist() for g in expected]
    assert [g if g is None else g.tolist() for g in out] == [None, None, [[1, 1]]]


def test_a_watched_layer_fills_the_caller_s_own_list():
    class Caching(nn.Module):
        def forward(self, cache):
            cache.append(cache[-1] * 2)
            return cache[-1]

    layer, x = Caching(), leaf(1)
    layer.register_full_backward_hook(lambda *_: None)
    cache = [x]
    layer(cache)
    layer(cache).backward()
    assert (len(cache), cache[0] is x, x.grad.item()) == (3, True, 4)
