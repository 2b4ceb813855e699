"""Layers, modules, optimizers and files do what PyTorch's do."""
# ruff: noqa: E501  (a case is one line)

import argparse
import copy
import io
import os
import pickle
from collections import OrderedDict

import numpy as np
import pytest

import minigrad.torch as ours
from tests.torch.conversion import to_ours, to_theirs

# A layer, and after "<-" the arguments of a call. `r` draws floats, and `k` integers below its first argument.
LAYERS = """
nn.Linear(4, 3) <- r(2, 4)
nn.Bilinear(3, 4, 2) <- r(2, 3), r(2, 4)
nn.Conv2d(2, 4, 3, padding=1, padding_mode="reflect", groups=2, bias=False) <- r(2, 2, 4, 4)
nn.ConvTranspose1d(2, 3, 3, 2) <- r(2, 2, 4), [10]
nn.Sequential(nn.BatchNorm2d(2, momentum=None), nn.ReLU(True), nn.MaxPool2d(2), nn.Flatten(), nn.Softmax(1)) <- r(3, 2, 4, 4)
nn.Sequential(nn.InstanceNorm1d(2, affine=True, track_running_stats=True), nn.GroupNorm(1, 2), nn.PReLU(), nn.LayerNorm(4), nn.RMSNorm(4)) <- r(3, 2, 4)
nn.SyncBatchNorm.convert_sync_batchnorm(nn.Sequential(nn.BatchNorm1d(2))).eval() <- r(3, 2)
nn.Sequential(nn.UpsamplingBilinear2d(scale_factor=2), nn.ZeroPad2d(1), nn.AdaptiveAvgPool2d(2), nn.PixelUnshuffle(2), nn.Identity(3)) <- r(1, 2, 2, 2)
nn.Embedding(5, 3, padding_idx=1) <- k(5, 2, 4)
nn.Embedding.from_pretrained(torch.ones(5, 3), freeze=False) <- k(5, 4)
nn.EmbeddingBag(5, 3) <- k(5, 2, 4)
nn.LSTM(3, 4, 2, bidirectional=True, proj_size=2) <- r(3, 2, 3)
nn.GRU(3, 4, batch_first=True) <- nn.utils.rnn.pack_padded_sequence(r(2, 3, 3), [2, 3], True, False)
nn.LSTMCell(3, 4, bias=False) <- r(2, 3), (r(2, 4), r(2, 4))
nn.MultiheadAttention(4, 2, kdim=3, vdim=2, add_bias_kv=True) <- r(3, 2, 4), r(2, 2, 3), r(2, 2, 2)
nn.Transformer(4, 2, 1, 2, 8, 0.0, F.gelu, batch_first=True) <- r(2, 3, 4), r(2, 2, 4), None, nn.Transformer.generate_square_subsequent_mask(2, dtype=torch.float64)
nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, 0.0, nn.SiLU()), 2, nn.LayerNorm(4), False) <- r(3, 2, 4)
nn.AdaptiveLogSoftmaxWithLoss(8, 6, [2, 4], 2.0) <- r(5, 8), k(6, 5)
nn.Sequential(nn.LazyConv1d(2, 3), nn.LazyBatchNorm1d(), nn.LazyInstanceNorm1d(), nn.LazyLinear(2)) <- r(2, 3, 6)
nn.utils.weight_norm(nn.Conv1d(2, 3, 2)) <- r(1, 2, 4)
nn.utils.remove_weight_norm(nn.utils.weight_norm(nn.Linear(2, 3))) <- r(1, 2)
nn.utils.spectral_norm(nn.ConvTranspose1d(2, 3, 2)) <- r(1, 2, 4)
nn.utils.parametrizations.weight_norm(nn.Linear(2, 3)) <- r(1, 2)
nn.utils.parametrizations.spectral_norm(nn.Linear(2, 3)) <- r(1, 2)
nn.utils.parametrize.register_parametrization(nn.Linear(2, 3), "weight", nn.Softplus()) <- r(1, 2)
nn.DataParallel(nn.Linear(2, 3), []) <- r(1, 2)
nn.CrossEntropyLoss(torch.tensor([1.0, 2.0, 3.0]), None, 1, label_smoothing=0.1) <- r(6, 3), k(3, 6)
nn.NLLLoss(ignore_index=0) <- r(4, 3), k(1, 4)
nn.MSELoss(size_average=False) <- r(3, 1), r(3)
nn.L1Loss() <- r(0), r(0)
nn.BCEWithLogitsLoss(None, None, False, pos_weight=torch.ones(2) * 2) <- r(3, 2), r(3, 2).sigmoid()
nn.TripletMarginWithDistanceLoss(distance_function=lambda a, b: (a - b).abs().sum(dim=1)) <- r(3, 2), r(3, 2), r(3, 2)
"""

# Each runs after SETUP, and its last expression is compared.
SETUP = """
net = nn.Sequential(OrderedDict(a=nn.Linear(2, 3), b=nn.BatchNorm1d(3), c=nn.Linear(3, 1, bias=False)))
for p in net.parameters(): p.data.copy_(torch.arange(p.numel()).view_as(p).cos())
x, m, log = torch.arange(8.0).view(4, 2).sin(), nn.Module(), []
names = lambda pairs: [name for name, _ in pairs]
"""
PROGRAMS = """
m.l = [nn.Linear(1, 1)]; m.z = nn.Linear(1, 1); m.p = nn.Parameter(x); m.q = m.p; m.b = nn.Buffer(x); names(m.named_parameters()), list(m.state_dict())
s = net.state_dict(); s["a.bias"].zero_(); net.c.weight.data.mul_(2); net.a.bias, s["c.weight"], list(net.c._parameters), list(net.b._buffers)
net.a.weight = x
net.a.bias = None; m.register_buffer("t", x, persistent=False); m.t = x + 1; net(x), list(m.state_dict()), m.t
r = net.load_state_dict({"a.bias": torch.ones(3), "d": x, "a.e": x}, strict=False); r.missing_keys, r.unexpected_keys, net.a.bias
net.load_state_dict(net.state_dict() | {"a.bias": x})
w = net.a.weight; net(x).sum().backward(); net.double(); w is net.a.weight, w.dtype, w.grad.dtype, net.b.running_var.dtype, net.b.num_batches_tracked
net.to(torch.bfloat16); net.b.running_mean.dtype, net(x.bfloat16()).dtype, nn.BatchNorm1d(1, dtype=torch.half).weight.dtype
net(x); net.eval(); f = nn.utils.fuse_linear_bn_eval(net.a, net.b); f.weight, f.bias
torch.set_default_dtype(torch.float64); t = nn.GRU(1, 1).weight_hh_l0.dtype; torch.set_default_dtype(torch.float32); t
h = net.a.register_forward_hook(lambda m, i, o: o * 0 + i[0].sum()); net.b.register_forward_pre_hook(lambda m, i: log.append(i[0])); net(x); h.remove(); net(x); log
net.c.register_full_backward_hook(lambda m, i, o: log.append((i, o)) or (i[0] * 2,)); (net(x) ** 2).sum().backward(); log, net.b.weight.grad
h = nn.modules.module.register_module_forward_hook(lambda m, i, o: log.append(type(m).__name__)); net(x); h.remove(); log
d = copy.deepcopy(net); d.a.bias.data.zero_(); net.a.bias, d(x), pickle.loads(pickle.dumps(net))(x), names(net[1:].named_children())
l = nn.ModuleList(net); del l[0]; l.insert(1, m); l += [net]; names(l.named_modules()), nn.ParameterList([x])[0], list(nn.ParameterDict({"b": x, "a": x}))
C = type("C", (nn.Conv1d,), {"reset_parameters": lambda s: [p.data.fill_(2) for p in s.parameters()], "_conv_forward": lambda s, x, w, b: nn.Conv1d._conv_forward(s, x, w.cumsum(dim=1), b)}); C(4, 1, 2)(x)
y = x.clone(); nn.ReLU(True)(y) is y, F.elu_(y) is y, nn.init.constant_(net.a.weight[0], 3), net.a.weight, nn.init._calculate_fan_in_and_fan_out(x)
isinstance(net.b, nn.modules.batchnorm._BatchNorm), issubclass(nn.ConvTranspose2d, nn.modules.conv._ConvNd), issubclass(nn.GRU, nn.RNNBase), repr(net.a)
c = torch.compile(net, backend="eager"); c.eval(); list(c.state_dict())[0], c.a is net.a, net.training, c.training, c(x)
p = {k: v * 2 for k, v in net.a.named_parameters()}; f = lambda p, x: torch.func.functional_call(net.a, p, x).sin().sum(); torch.vmap(torch.func.grad(f), (None, 0))(p, x), net.a.bias
torch.utils.checkpoint.checkpoint(lambda x, k: net(x) ** k, x, k=2, use_reentrant=False).sum().backward(); net.a.weight.grad
t = torch.utils._pytree; v, s = t.tree_flatten({"b": (x, None), "a": [1, 2]}); v, t.tree_unflatten(v[::-1], s), t.tree_map(lambda a, b: a + b, [x, {"k": 1}], [x, {"k": 2}]), t.tree_map_only(int, str, (1, x))
S = type("S", (torch.optim.lr_scheduler._LRScheduler,), {"get_lr": lambda s: [lr / s._step_count for lr in s.base_lrs]}); o = torch.optim.Adam([{"params": net.a.parameters(), "lr": 1}, {"params": net.c.weight}]); s = S(o); s.step(); s.get_last_lr(), copy.deepcopy(o).state_dict()["param_groups"][1]["params"]
N = type("N", (nn.BatchNorm1d,), {"_check_input_dim": lambda s, x: None}); n = N(1); n(x.view(2, 1, 2, 2)), n.running_var
l = nn.LazyLinear(2); o = torch.optim.SGD(l.parameters(), 1); l(x).sum().backward(); b = l.bias.detach().clone(); o.step(); type(l).__name__, l.in_features, b - l.bias, l.weight.shape
e = nn.Embedding(3, 2, sparse=True); e.weight.data.fill_(1); o = torch.optim.SparseAdam(list(e.parameters())); e(torch.tensor([1])).sum().backward(); o.step(); o.zero_grad(False); e.weight
(net(x) ** 3).sum().backward(); nn.utils.clip_grad_norm_(net.parameters(), 0.1), net.c.weight.grad, nn.utils.parameters_to_vector(net.parameters())
a = torch.optim.swa_utils.AveragedModel(net); a.update_parameters(net); net.a.weight.data.add_(1); a.update_parameters(net); torch.optim.swa_utils.update_bn([x], a); a.state_dict()
o = torch.optim.SGD(net.parameters(), 0.1); o.register_step_post_hook(lambda *a: log.append(1)); s = torch.optim.lr_scheduler.ReduceLROnPlateau(o, patience=0); o.step(); s.step(x[0, 1]); s.step(x[0, 1]); log, o.param_groups[0]["lr"]
"""


def namespace(torch):
    import torch.utils.checkpoint as _  # noqa: F401  (PyTorch does not load it by itself)

    return {
        "torch": torch,
        "nn": torch.nn,
        "F": torch.nn.functional,
        "copy": copy,
        "pickle": pickle,
        "OrderedDict": OrderedDict,
    }


def flat(tree):
    if isinstance(tree, dict):
        return [*tree, *flat(list(tree.values()))]
    return [x for item in tree for x in flat(item)] if isinstance(tree, list | tuple) else [tree]


def assert_same(torch, got, expected, tolerance=1e-4):
    for a, b in zip(flat(got), flat(expected), strict=True):
        if isinstance(b, torch.Tensor):
            torch.testing.assert_close(
                to_theirs(a), b.detach(), rtol=tolerance, atol=tolerance, equal_nan=True
            )
        else:
            assert str(a) == str(b)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", LAYERS.strip().splitlines(), ids=lambda case: case[3:40])
def test_a_layer_has_pytorchs_state_results_and_gradients(torch, case):
    made, called = case.split(" <- ")
    runs, state = [], None
    for each in (torch, ours):
        rng = np.random.default_rng(0)
        names = namespace(each) | {
            "r": lambda *shape, each=each, rng=rng: each.tensor(rng.normal(size=shape)),
            "k": lambda high, *shape, each=each, rng=rng: each.tensor(rng.integers(high, size=shape)),
        }
        layer, args = eval(made, names).double(), eval(f"({called},)", names)
        if state is None:
            layer(*args)
            state = copy.deepcopy(layer.state_dict())
        else:
            layer.load_state_dict(to_ours(state))
        results = layer(*args)
        if tracked := [x for x in flat(results) if getattr(x, "requires_grad", False)]:
            sum((x**3).sum() for x in tracked).backward()
        runs.append([results, layer.state_dict(), {name: p.grad for name, p in layer.named_parameters()}])
    assert_same(torch, runs[1], runs[0], 1e-7)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("program", PROGRAMS.strip().splitlines(), ids=lambda program: program[:30])
def test_modules_keep_pytorchs_conventions(torch, program):
    *steps, last = program.split("; ")
    results = []
    for each in (torch, ours):
        exec(SETUP + "\n".join(steps), names := namespace(each))
        try:
            exec(last if " = " in last else f"result = {last}", names)
            results.append(names["result"])
        except (TypeError, RuntimeError) as error:
            assert not steps
            results.append(type(error))
    assert_same(torch, results[1], results[0])


def train(torch, make, state=None, steps=3):
    exec(SETUP, names := namespace(torch))
    net, x = names["net"].a.double(), names["x"].double()
    optimizer = make(torch, [net.weight])
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.9)
    if state is not None:
        for part, saved in zip((net, optimizer, schedule), state, strict=True):
            part.load_state_dict(saved)

    def closure():
        optimizer.zero_grad()
        (loss := (net(x) ** 4).sum()).backward()
        return loss

    for _ in range(steps):
        optimizer.step(closure)
        schedule.step()
    return net, optimizer, schedule


def resaved(writer, reader, obj, **options):
    writer.save(obj, file := io.BytesIO())
    file.seek(0)
    return reader.load(file, **options)


@pytest.mark.parametrize("name", sorted(set(ours.optim.__all__) - {"Optimizer", "SparseAdam", "Muon"}))
def test_training_resumes_in_either_library_from_the_others_file(torch, name):
    def make(torch, params):
        options = {"SGD": {"momentum": 0.9}, "LBFGS": {"max_iter": 2}}.get(name, {})
        return getattr(torch.optim, name)(params, lr=0.01, **options)

    expected = train(torch, make, steps=4)[0].weight
    for first, second in ((ours, ours), (torch, ours), (ours, torch))[: 1 if name == "LBFGS" else 3]:
        state = resaved(first, second, [part.state_dict() for part in train(first, make, steps=2)])
        weight = train(second, make, state, 2)[0].weight
        assert_same(torch, weight if second is ours else to_ours(weight), expected, 1e-6)


def test_a_program_may_write_its_own_optimizer_and_edit_a_built_in_ones_state(torch):
    def own(torch, params):
        class Lion(torch.optim.Optimizer):
            @torch.no_grad()
            def step(self, closure):
                with torch.enable_grad():
                    closure()
                for group in self.param_groups:
                    for p in group["params"]:
                        mean = self.state[p].setdefault("mean", torch.zeros_like(p))
                        p.add_(mean.lerp_(p.grad, 0.1).sign(), alpha=-group["lr"])

        return Lion(params, {"lr": 0.1})

    def edited(torch, params):
        class Forgetful(torch.optim.AdamW):
            def step(self, closure):
                super().step(closure)
                for state in self.state.values():
                    state["exp_avg"] = state["exp_avg"] * state["step"].item()
                    state["exp_avg_sq"].mul_(2)

        return Forgetful(params, lr=torch.tensor(0.1, dtype=torch.float64))

    for make in (own, edited):
        (a, first, _), (b, second, _) = train(ours, make), train(torch, make)
        assert_same(torch, [a.weight, first.state[a.weight]], [b.weight, second.state[b.weight]], 1e-6)


def test_files_keep_dtypes_ties_and_parameters_between_the_libraries(torch):
    w = torch.arange(6.0).view(2, 3).T
    obj = {
        "a": w,
        "b": w.detach(),
        "c": [torch.nn.Parameter(w.bfloat16()), w > 1, w[:0], w.sum()],
        "d": (w.shape, w.dtype, w.device),
    }
    mine = resaved(torch, ours, obj, map_location=lambda storage, location: storage)
    assert_same(torch, mine, obj)
    back = resaved(ours, torch, mine)
    assert_same(torch, mine, back)
    assert back["a"].data_ptr() == back["b"].data_ptr() and isinstance(back["c"][0], torch.nn.Parameter)


def test_whole_modules_and_records_load_only_when_allowed(torch):
    layer, x = ours.nn.TransformerEncoderLayer(4, 2, 8).eval(), ours.ones(2, 1, 4)
    obj = layer, argparse.Namespace(best=np.float64(0.5), curve=np.eye(2, 3).T, uses=[ours.nn.ReLU])
    with pytest.raises(pickle.UnpicklingError, match=r"TransformerEncoderLayer.*weights_only=False"):
        resaved(ours, ours, obj)
    twin, record = resaved(ours, ours, obj, weights_only=False)
    assert twin(x).equal(layer(x)) and record.best == 0.5 and (record.curve == np.eye(3, 2)).all()
    assert record.uses == [ours.nn.ReLU]
    theirs = torch.nn.Sequential(torch.nn.Linear(4, 2))
    with ours.serialization.safe_globals([ours.nn.Sequential, ours.nn.Linear]):
        assert_same(torch, resaved(torch, ours, theirs)(x), theirs(to_theirs(x)))


def test_loading_runs_no_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    for options in ({}, {"weights_only": False}):
        with (
            ours.serialization.safe_globals([os.mkdir] if options else []),
            pytest.raises(pickle.UnpicklingError, match="mkdir"),
        ):
            resaved(ours, ours, MakesFolder(), **options)
    assert not (tmp_path / "made").exists()
