"""Short programs give what they give in PyTorch: the same printed values, or the same type of error."""
# ruff: noqa: E501  (a program is one line)

import copy
import pickle
import re
import warnings

import numpy as np
import pytest

import minigrad as mg
import minigrad.torch as ours

SETUP = """
x = torch.arange(24.0).reshape(2, 3, 4) / 4
m, v, i = x[0].clone(), torch.tensor([3.0, -1.0, 2.0]), torch.tensor([2, 0, 1])
w = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)
"""

PROMOTION = """
i / 2, i * 1.5, i + True, i.int() + torch.tensor(1), i.byte() - 1, i.byte() + i.char(), i * 1j
v * torch.tensor(2.0, dtype=torch.float64), i * torch.tensor(2.0, dtype=torch.float64), v + i, v.double() * v
v.half() * 2, v.half() + v.bfloat16(), v.bfloat16() * 0.1, v.half() / 1e5 * 1e5, v.half() + i, v.bfloat16() > 1
v * np.float64(2), np.float32(2) * v, np.int64(2) * i, v + np.ones(3), 2**i, 2.0**i, i**2, i**0.5, 1 / i, 7 // v
(v > 0) + (v > 2), (v > 0) * 2, (v > 0).sum(), (v > 0) * 1.0, ~(v > 0), i.byte().sum(), i % 2, -7 % v, i // -2
torch.where(v > 0, 1, 0), torch.where(v > 0, 1.0, 0), torch.where(v > 0, i, 0.5), torch.cat([i, v]), i.exp()
torch.tensor([1, 2.0]), torch.tensor([True, 2]), torch.tensor([]), torch.tensor(np.ones(2)), torch.tensor(range(3))
torch.tensor([np.float32(1), 2]), torch.tensor([np.ones(2), np.ones(2)]), torch.tensor([v[0], v[1]]), torch.tensor(1j)
torch.tensor([1.7], dtype=torch.long), torch.tensor([1], dtype=float), torch.full((2,), 1), torch.full((2,), True)
torch.set_default_dtype(torch.float64); r = repr((torch.ones(1).dtype, i / 2, v)); torch.set_default_dtype(torch.float32); r
v == None, v != "a", v == 2, i == 2.0, i.byte() < 300, torch.tensor(2**40) + 1, v.log(), v / 0, i / 0
torch.xlogy(v, 2.0), torch.xlogy(2, v), torch.special.xlog1py(i, 0.5), v.addcmul(v.bfloat16(), v, value=3.14), v.log().neg().lgamma()
v.half().masked_fill(v > 0, -1e9)
i // 0
i += 0.5
i.mean()
m @ m.T.double()
torch.finfo(torch.bfloat16).max, torch.finfo().eps, torch.iinfo(torch.int8).min, torch.float32.is_floating_point
"""

INDEXING = """
x[0, :, i], x[:, i, 0], x[1, i], x[..., i], x[None, 0, ..., i], x[[0, 1], :, [1, 2]], x[0, None, i, 1]
x[x > 4], x[:, v > 0], x[0, v > 0, 1], x[m[:2, :3] > 1, 2], x[True].shape, x[False].shape, v[(v > 0).byte()]
v[i[0]], x[i[2], :, i], v[i[1] : i[0]], v[[0, 0]], v[[]], v[np.array([1, 2])], v[range(2)], m[[[0, 1], [1, 2]]]
v[[True, False, True]], v[[i[0], i[1]][0]], m[i[:, None], i], v[-1], x[1, 2, 3], v[np.int64(1)], v[..., None]
v[::-1]
v[3]
v[i + 5]
v[v]
v[0].add_(1); v[i[0]].mul_(2); m[1, 2].zero_(); v[1] += 1; v, m
m[i] = 1; x[0, :, i] = v; x[x > 4] = 0; i[0] = 2.7; v[v > 0] = torch.tensor([[5.0]]); m, x, i, v
m[0] = torch.ones(1, 1, 4); m[:, 0] = i; m[i, i] += 1; m[1:] = m[:-1].clone(); v[None] = 2; m, v
y = w * 1; y[0] = w[1] * 3; y[1:] *= w[:2]; y.sum().backward(); w.grad
m.gather(1, torch.tensor([[-1]]))
m.index_select(0, torch.tensor([-1]))
torch.zeros(3, 4).scatter_(1, i[:, None], 1), torch.zeros(3).index_add_(0, i // 2, v), v.masked_fill_(v < 0, 9)
[float(e) for e in v], list(reversed(i)), 2 in i, len(m), [1, 2, 3][i[0]], list(range(i[0])), max(v), sum(v)
"""

VIEWS = """
m.view(-1)[0] = 9; m.t()[1].fill_(8); m.diagonal().zero_(); m.narrow(1, 3, 1).neg_(); m.unsqueeze(0).add_(1); m
a, b = m.chunk(2, 1); a.zero_(); b.unbind()[0].fill_(7); m.flatten()[-1] = 5; m.flip(0).zero_(); m.clone().zero_(); m
y = x[:, i]; y.view(-1)[1] = -1; y[0], y.is_contiguous(), x.permute(2, 0, 1).is_contiguous(), x.mT.stride()
m.contiguous() is m, m.float() is m, m.to("cpu") is m, m.add_(1) is m, m.to(m, copy=True) is m, m.cpu() is m
v.expand(1, 3).add_(1); v.unsqueeze_(0); m.t_(); x.squeeze_(); i.resize_(2); v, m.shape, i
v.expand(2, 3).add_(1)
v.add_(m)
v.add_(torch.ones(1, 3))
v.view(2, -1)
v + m
v.sum(1)
v.size(1)
x.shape, x.shape[1:], x.size()[:-1] + (2,), (1,) + x.shape, x.shape.numel(), x.size(-1), x.shape == (2, 3, 4)
a = np.zeros(2); t = torch.from_numpy(a); t += 1; t.numpy()[0] = 5; c = torch.tensor(a); c += 1; a.tolist(), t
y = (w * w).exp(); a = y.detach().numpy(); a[a > 3] = 0; y.detach()
v.view(torch.int32), torch.view_as_real(v * 1j), m.as_strided((2, 2), (1, 2), 1), m[1].as_strided((2,), (4,))
y = x[None].contiguous(memory_format=torch.channels_last); y.stride()[1:], y.is_contiguous(), y.equal(x[None])
o = torch.empty(0); torch.add(v, 1, out=o) is o, o, torch.max(m, 1, out=(torch.empty(3), i)).values, i
torch.add(w, 1, out=v)
m.sum(axis=1, keepdims=True), m.max(dim=1).indices, m.max(1)[0], torch.arange(3).repeat(2), torch.sum(input=m)
torch.Tensor(2, 3).shape, torch.Tensor([1, 2]), torch.LongTensor([1.5]), torch.Tensor(), torch.FloatTensor(np.ones(1))
v.type(), i.type(torch.FloatTensor), v.type("torch.LongTensor"), isinstance(i, torch.LongTensor), v.new(2, 1).shape
v.new([1]), v.new_tensor([1]), i.new_zeros(2), v.type_as(i), torch.is_tensor(v), isinstance(v, torch.IntTensor)
torch.device("cuda", 1), v.device == torch.device("cpu"), str(torch.device(v.device)), v.device == "cpu", v.layout
np.asarray(v).tolist(), np.exp(v), np.stack([v, v]).shape, f"{v[0]:.2f} {v[0]} {v}", int(v[:1])
bool(v)
v.item()
w.numpy()
y = copy.deepcopy([w, w]); z = pickle.loads(pickle.dumps(w)); y[0] is y[1], y[0], z, pickle.loads(pickle.dumps((v.dtype, v.shape)))
copy.deepcopy(w * 2)
"""

GRADIENTS = """
(w * w).sum().backward(); g = w.grad; (w * w).sum().backward(); g is w.grad, g
flat = torch.zeros(4); w.grad = flat[1:]; w.sum().backward(); flat
w.sum().backward(); w.data -= w.grad.data; w.grad.data.zero_(); w.data.mul_(2); w, w.grad
w.data = v; v += 1; (w * w).sum().backward(); w.grad, w.is_leaf
y = w * 2; y.data = y.data.sign(); (y * v).sum().backward(); w.grad
y = w * v; y.data.masked_fill_(v < 0, -torch.inf); y.detach()[0] += 1; (y.softmax(0) * v).sum().backward(); w.grad
y = w * v; torch.no_grad()(lambda: y.clamp_(max=4).add_(1))(); (y * y).sum().backward(); w.grad
v.add_(-2, i), v.addcmul_(2, v, v), torch.add(v, 3, i), m.addmm_(1, -2, torch.eye(3), m.clone()), v.addcdiv(2, v, v)
C = type("C", (torch.Tensor,), {}); c = torch.Tensor._make_subclass(C, v, True); type(c) is C, c.requires_grad, C([1]).tolist()
w.add_(1)
w.backward()
v.sum().backward()
i.requires_grad_()
y = w.exp().sum(); y.backward(); y.backward()
y = w * 2; y.retain_grad(); y.register_hook(lambda g: g * 3); y.sum().backward(); w.grad, y.is_leaf, w.grad_fn
y = (w * v.requires_grad_()).sum(); y.backward(inputs=[w]); w.grad, v.grad
(g,) = torch.autograd.grad((w**3).sum(), w, create_graph=True); torch.autograd.grad(g, w, torch.ones(3))
torch.autograd.grad(w * w, w, torch.eye(3), is_grads_batched=True), torch.autograd.grad(w.sum(), v.requires_grad_(), allow_unused=True)
y = w.clamp(1, 2).sum() + w.max(0)[0] + (w - 2).abs().sum() + torch.relu(w - 2).sum(); y.backward(); w.grad
y = (w * w).sum(); n = float(y.detach()) + y.item(); (y * n).backward(); w.grad
torch.set_grad_enabled(False); r = (w * 2).requires_grad; torch.set_grad_enabled(True); r, (w * 2).requires_grad
[mode(lambda: (w * 2).requires_grad)() for mode in (torch.no_grad, torch.no_grad(), torch.inference_mode(), torch.set_grad_enabled(False))], torch.is_grad_enabled()
torch.autograd.Variable(v, requires_grad=True), isinstance(v, torch.autograd.Variable), torch.tensor(w), w.detach_()
f = lambda a: (a**3).sum(); torch.func.grad(f)(v), torch.func.grad_and_value(f)(v), torch.func.hessian(f)(v).detach()
torch.vmap(torch.func.grad(lambda a, b: (a * b).sum().sin()), (0, None))(m, m[0]), torch.vmap(lambda a: a.max(0)[0], 1)(m)
torch.func.jacrev(torch.exp)(v), torch.func.jacfwd(lambda a: a.cumsum(0))(v), torch.func.jvp(torch.exp, (v,), (v,))
y, back = torch.func.vjp(lambda d: d["a"] * 2, {"a": v}); y, back(v), torch.vmap(lambda a, k: a[k])(m, i)
F = torch.autograd.functional; f = lambda a, b: (a * b).sum() ** 2; F.jacobian(f, (v, w)), F.hessian(f, (v, w))
F = torch.autograd.functional; f = lambda a: (a**3).sum(); F.vjp(f, v), F.jvp(f, v, v), F.hvp(f, v, v), F.vhp(f, v, v)
d = w.detach().double().requires_grad_(); torch.autograd.gradcheck(torch.sin, d), torch.autograd.gradgradcheck(torch.sin, d)
torch.autograd.gradcheck(lambda a: a * a.detach(), w.detach().double().requires_grad_(), raise_exception=False)
torch.autocast("cpu")(lambda: ((m @ m.T).dtype, (m.bfloat16() @ m.T).dtype, (m + 1).dtype, torch.addmm(v, m, m.T).dtype))()
"""

SPARSE = """
s = torch.sparse_coo_tensor([[0, 2, 0], [1, 0, 1]], v, (3, 3)).coalesce(); s.to_dense(), s.indices(), s.values(), s._nnz(), s.layout
s = torch.sparse_coo_tensor([[0, 2, 1], [1, 0, 2]], w); torch.sparse.mm(s, m).sum().backward(); w.grad, s.shape, s.is_sparse
s = m.to_sparse(); torch.spmm(s, m.T), torch.mm(s.t(), m), (s * 2 * s).to_dense(), torch.sparse.sum(s, 1).to_dense(), s.clone().double().dtype
s = torch.diag(v).to_sparse().to("cpu"); (s * m[:, :3] * s).to_sparse().to_dense(), torch.eye(3) + s.long()
a, b = [v, m], [v * 2, m + 1]; torch._foreach_mul_(a, 0.5); torch._foreach_add_(a, b, alpha=2); torch._foreach_addcdiv_(a, b, b, [1, 2]); a
torch._foreach_norm([v, m]), torch._foreach_lerp([v], [v * 3], 0.25), torch._foreach_maximum([v], [v * 2]), torch.range(1, 2, 0.5)
"""

PRINTING = """
x, x.long(), x > 2, x.double()[0], x.half()[0], torch.tensor(3), torch.tensor(0.5), w
torch.arange(2000), torch.arange(4000.0).view(40, 100), torch.arange(30.0) / 7, torch.ones(7, 1, 200)
v * 1e-6, v * 1e9, torch.tensor([1e-3, 100.5]), torch.tensor([1.0, 1e4]), v.log(), v / 0, v * (1 - 0.5j)
torch.empty(0, 3), torch.empty(0).long(), torch.arange(17.0).double().requires_grad_(), m.max(1), v.sort()
torch.set_printoptions(precision=2, sci_mode=False); r = repr(v / 3e4); torch.set_printoptions(profile="default"); r
torch.linalg.inv(torch.zeros(2, 2))
torch.linalg.cholesky_ex(torch.stack([torch.eye(2), -torch.eye(2)])).info, torch.linalg.inv_ex(torch.zeros(2, 2)).info
torch.hann_window(5), torch.hamming_window(4, False), torch.blackman_window(4).abs().round(decimals=3), torch.bartlett_window(1)
torch.kaiser_window(4, True, beta=2.0), torch.fft.fftfreq(4), torch.fft.rfftfreq(5, 0.5), torch.vander(i), torch.pdist(m)
torch.__version__ >= "2.8", torch.__version__ < (2, 100), torch.result_type(i, 1.0), torch.can_cast(v.dtype, i.dtype)
torch.testing.assert_close({"a": [v, 1.0]}, {"a": [v + 1e-7, 1.0]})
torch.testing.assert_close(v, v + 1e-3)
torch.testing.assert_close(v, v.double())
"""

PROGRAMS = [
    line
    for group in (PROMOTION, INDEXING, VIEWS, GRADIENTS, SPARSE, PRINTING)
    for line in group.split("\n")
    if line
]


def run(torch, program):
    *statements, last = program.split("; ")
    scope = {"torch": torch, "np": np, "copy": copy, "pickle": pickle}
    exec(SETUP, scope)
    exec("\n".join(statements), scope)
    try:
        code = compile(last, "<program>", "eval")
    except SyntaxError:
        code = last
        return exec(code, scope)
    return re.sub(r"grad_fn=<\w+>", "grad_fn", repr(eval(code, scope)))


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_gives_pytorchs_answer(torch, program):
    try:
        with warnings.catch_warnings(action="ignore"):
            expected = run(torch, program)
    except Exception as error:
        assert ";" in program or len(program) < 45, f"only the short programs are meant to fail: {error}"
        kind = next(base for base in type(error).__mro__ if base.__module__ == "builtins")
        with pytest.raises(kind):
            run(ours, program)
    else:
        with warnings.catch_warnings(action="ignore", category=mg.sparse.DenseFallbackWarning):
            assert run(ours, program) == expected
