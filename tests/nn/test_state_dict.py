import copy
import pickle

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn


def values(model):
    return {key: x.tolist() for key, x in model.state_dict().items()}


def holder(**members):
    model = nn.Module()
    for name, member in members.items():
        setattr(model, name, member)
    return model


def with_buffer(value):
    model = nn.Module()
    model.register_buffer("b", value)
    return model


@pytest.mark.parametrize(
    "write",
    [
        "state['weight'][...] = 7",
        "state['weight'] *= 0.5",
        "state['weight'][0] += 1",
        "state['num_batches_tracked'] += 1",
        "state['weight'].data = state['bias']",
        "state['weight'].data -= 1",
        "state['weight'].detach().reshape(1, 2).T[0] = 7",
        "np.add(state['weight'], 1, out=state['weight'])",
        "np.copyto(state['weight'], state['bias'])",
        "state['weight'].fill(3)",
        "state['weight'].sort()",
        "nn.init.normal_(state['weight'])",
    ],
)
def test_a_write_to_a_snapshot_names_both_remedies(write, device):
    state = nn.BatchNorm1d(2).to(device).state_dict()
    with mg.no_grad(), pytest.raises(ValueError, match=r"keep_vars=True.*no_grad.*load_state_dict"):
        exec(write, globals(), {"state": state})
    assert state["weight"].tolist() == [1, 1]


def test_numpy_cannot_write_to_a_snapshot(device):
    with pytest.raises(ValueError, match="read-only"):
        nn.Linear(1, 1).to(device).state_dict()["bias"].numpy()[0] = 7


def test_both_remedies_work(device):
    norm = nn.BatchNorm1d(1).to(device)
    with mg.no_grad():
        norm.state_dict(keep_vars=True)["weight"] *= 3
    state = norm.state_dict()
    state["weight"] = state["weight"] * 2
    norm.load_state_dict(state)
    assert norm.weight.tolist() == [6]


def test_what_is_made_from_a_snapshot_is_writable(tmp_path, device):
    norm = nn.BatchNorm1d(1).to(device)
    state = norm.state_dict()
    mg.save(state, tmp_path / "state")
    norm.running_mean = state["weight"]
    copies = copy.deepcopy(state), pickle.loads(pickle.dumps(state)), mg.load(tmp_path / "state")
    kept = nn.Parameter(state["weight"]), with_buffer(state["weight"]).b, norm.running_mean
    with mg.no_grad():
        for x in (*(other["weight"] for other in copies), *kept, state["weight"].copy()):
            x += 1
            assert x.tolist() == [2]


def test_tensors_in_extra_state_are_locked_and_come_back_writable():
    class Counting(nn.Module):
        def get_extra_state(self):
            return {"seen": mg.ones(1)}

        def set_extra_state(self, state):
            self.seen = state["seen"]

    model = Counting()
    state = model.state_dict()
    with pytest.raises(ValueError, match="snapshot"):
        state["_extra_state"]["seen"] += 1
    model.load_state_dict(state)
    model.seen += 1


def test_overrides_are_called_as_pytorch_calls_them(torch):
    def play(lib):
        class Scaled(lib.nn.Linear):
            def state_dict(self, destination=None, prefix="", keep_vars=False):
                state = super().state_dict(destination=destination, prefix=prefix, keep_vars=keep_vars)
                state[prefix + "w"] = state.pop(prefix + "weight")
                return state

            def _save_to_state_dict(self, destination, prefix, keep_vars):
                super()._save_to_state_dict(destination, prefix, keep_vars)
                destination[prefix + "scale"] = lib.ones(1)

            def _load_from_state_dict(self, state, prefix, metadata, strict, *reports):
                self.seen = sorted(state), prefix, strict
                state[prefix + "weight"] = state.pop(prefix + "w")
                state[prefix + "weight"] *= state.pop(prefix + "scale")
                super()._load_from_state_dict(state, prefix, metadata, strict, *reports)
                self.total = self.weight.sum().item()

        model = lib.nn.Sequential(lib.nn.PReLU(), lib.nn.Sequential(Scaled(2, 1)))
        lib.nn.init.ones_(model[1][0].weight)
        state = model.state_dict(prefix="")
        state.update({"1.0.scale": lib.ones(1) * 3, "1.0.other": lib.ones(1), "2.x": lib.ones(1)})
        del state["1.0.bias"]
        missing, unexpected = model.load_state_dict(state, strict=False)
        return list(state), missing, sorted(unexpected), model[1][0].seen, model[1][0].total

    assert play(mg) == play(torch)


class Versioned(nn.Linear):
    def state_dict(self, **options):
        return {**super().state_dict(**options), options.get("prefix", "") + "version": self.version}

    def load_state_dict(self, state, strict=True):
        self.version = state.pop("version")
        return super().load_state_dict(state, strict)


def versioned(version):
    layer = Versioned(1, 1)
    layer.version = mg.tensor(version)
    return nn.Sequential(layer, nn.Linear(1, 1))


def test_a_child_s_own_methods_make_a_round_trip():
    source, target = versioned(2), versioned(1)
    source[0].parent, target[0].parent = source, target
    state, expected = source.state_dict(), values(source)
    source[0].version[...] = 5
    assert target.load_state_dict(state) == ([], [])
    assert values(target) == expected and expected["0.version"] == 2
    del state["0.bias"]
    assert target.load_state_dict({**state, "0.x": 1}, strict=False) == (["0.bias"], ["0.x"])


@pytest.mark.parametrize("key", ["0.bias", "1.bias"])
def test_a_failed_load_takes_back_what_a_child_did(key):
    state, target = versioned(2).state_dict(), versioned(1)
    before, loss = values(target), target(mg.ones(1, mg.float32)).sum()
    del state[key]
    with pytest.raises(RuntimeError, match=r"Sequential is unchanged.*missing"):
        target.load_state_dict(state)
    assert values(target) == before
    loss.backward()
    assert target[0].weight.grad.item() == target[1].weight.item()


def test_a_failed_load_takes_back_a_resized_parameter(device):
    class Growing(nn.PReLU):
        def _load_from_state_dict(self, state, prefix, *others):
            self.weight.data = mg.zeros(len(state[prefix + "weight"]), device=device)
            super()._load_from_state_dict(state, prefix, *others)

    model = nn.Sequential(Growing().to(device))
    with pytest.raises(RuntimeError, match="unexpected"):
        model.load_state_dict({"0.weight": [1, 2], "x": 0})
    assert values(model) == {"0.weight": [0.25]}
    model.load_state_dict({"0.weight": [1, 2]})
    assert values(model) == {"0.weight": [1, 2]}


@pytest.mark.parametrize(
    ("method", "error", "pattern"),
    [
        (lambda self: {}, TypeError, "must take destination, prefix and keep_vars"),
        (lambda self, **options: {"scale": 1}, RuntimeError, "Start each with the prefix"),
    ],
)
def test_an_override_that_cannot_serve_a_parent_raises(method, error, pattern):
    with pytest.raises(error, match=pattern):
        nn.Sequential(type("Child", (nn.Module,), {"state_dict": method})()).state_dict()


class Plain(nn.Linear):
    def load_state_dict(self, state):
        super().load_state_dict(state)


@pytest.mark.parametrize("kind", [nn.Linear, Plain])
@pytest.mark.parametrize("tie", [lambda weight: weight, nn.Parameter])
def test_a_tied_weight_needs_one_name_and_one_value(kind, tie):
    model = holder(a=nn.Linear(1, 1, bias=False), b=kind(1, 1, bias=False))
    model.b.weight = tie(model.a.weight)
    for n, key in enumerate(["a.weight", "b.weight"]):
        assert model.load_state_dict({key: [[n]]}) == ([], [])
        assert values(model) == {"a.weight": [[n]], "b.weight": [[n]]}
    with pytest.raises(RuntimeError, match="one tied tensor"):
        model.load_state_dict({"a.weight": [[2]], "b.weight": [[3]]})
    with pytest.raises(RuntimeError, match=r"missing \['a.weight'"):
        model.load_state_dict({})
    assert model.a.weight.item() == 1


def test_a_model_s_own_tensors_can_be_swapped():
    model = nn.ParameterDict({"a": mg.zeros(1), "b": mg.ones(1)})
    model.load_state_dict({"a": model["b"], "b": model["a"].numpy()})
    assert values(model) == {"a": [1], "b": [0]}


def test_names_may_hold_dots():
    model = holder(parts={"a.b": nn.PReLU(), 3: [nn.PReLU()]})
    assert model.load_state_dict({"parts.a.b.weight": [1], "parts.3.0.weight": [2]}) == ([], [])
    assert [model.get_parameter(name).item() for name, _ in model.named_parameters()] == [1, 2]


@pytest.mark.parametrize(
    ("own", "given"),
    [
        (np.int64(0), np.float16(3)),
        (np.int64(0), np.array([3], np.int32)),
        (np.zeros(2, bool), np.array([1.0, 0.0])),
        (np.zeros((1, 2), np.uint8), np.array([0, 255])),
        (np.zeros(2, np.float32), np.array([0.5, -np.inf]).reshape(2, 1, 1)),
        (np.zeros(1, np.float32), np.array([2 + 0j])),
    ],
)
def test_a_harmless_other_dtype_or_shape_loads(own, given, device):
    model = with_buffer(own).to(device)
    model.load_state_dict({"b": given})
    assert (model.b.dtype, model.b.shape) == (own.dtype, own.shape)
    assert model.b.ravel().tolist() == given.ravel().tolist()


@pytest.mark.parametrize(
    ("own", "given"),
    [
        (np.int64(0), np.float16("inf")),
        (np.int64(0), np.nan),
        (np.int32(0), 2**40),
        (np.uint64(0), -1),
        (np.False_, 2),
        (np.float16(0), 1e5),
        (np.float32(0), 1j),
        (np.zeros((2, 3)), np.ones((3, 2))),
        (np.zeros((2, 1)), np.ones((1, 2))),
        (np.zeros(2), np.ones(1)),
    ],
)
def test_a_lossy_dtype_or_shape_is_refused(own, given, device):
    with pytest.raises(RuntimeError, match=r"'b': (casting .* would lose values|expected shape)"):
        with_buffer(own).to(device).load_state_dict({"b": given})


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
def test_pytorch_s_live_tensors_load(torch, dtype, device):
    theirs, ours = torch.nn.Linear(3, 2).to(getattr(torch, dtype)), nn.Linear(3, 2).to(device, mg.float64)
    ours.load_state_dict(theirs.state_dict(keep_vars=True))
    assert values(ours) == values(theirs)


def test_a_failed_load_restores_parameters_cut_from_one_buffer(device):
    flat = mg.zeros(4, device=device)
    model = nn.ParameterList([flat[:2], flat[2:]])
    with pytest.raises(RuntimeError, match="unexpected"):
        model.load_state_dict({"0": [1, 2], "1": [3, 4], "x": 0})
    assert flat.tolist() == [0] * 4
