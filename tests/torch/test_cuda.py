"""Programs give on a GPU what they give on the CPU. Without a GPU they run on the emulator."""

import warnings

import pytest

import minigrad.torch as ours

CALLS = [
    lambda x, i: x * ours.tensor(2.0) + i[:, None] / 2,
    lambda x, i: ours.where(x > 0, x, ours.tensor(0.5)).clamp(0.2, 1).masked_fill(x > 1, ours.tensor(3.0)),
    lambda x, i: x[:, i.cpu()][0, i] + x[i[0]].sum() + x.gather(1, i[:, None]).mean(),
    lambda x, i: x.max(1)[0] + x.sort(descending=True)[0][:, 0] + x.median(1)[0] + x.topk(2)[0].std(1),
    lambda x, i: ours.zeros_like(x).scatter_add_(0, i.expand(4, 3).T, x).index_add(0, i, x, alpha=2),
    lambda x, i: ours.cat([x, x.new_ones(1, 4), ours.arange(4, device=x.device)[None]]).softmax(-1).tril(),
    lambda x, i: (x @ x.T).diagonal().diag_embed().inverse() + ours.cdist(x, x + 1),
    lambda x, i: x.half().mul(0.1).float().t().contiguous().view(-1).cummax(0)[0],
]


@pytest.mark.slow
@pytest.mark.parametrize("call", CALLS)
def test_values_and_gradients_are_the_cpus(cuda, call):
    values, found = ours.randn(3, 4), {}
    for device in ("cpu", cuda):
        x = values.to(device, copy=True).requires_grad_()
        y = call(x, ours.tensor([2, 0, 1], device=device))
        y.square().sum().backward()
        assert y.device.type == x.grad.device.type == device
        found[device] = y.cpu(), x.grad.cpu()
    ours.testing.assert_close(found[cuda], found["cpu"], rtol=1e-3, atol=1e-4)


def test_devices(cuda):
    with ours.device(cuda):
        made = [ours.ones(2), ours.tensor([1.0]), ours.randn(2), ours.randperm(2), ours.linspace(0, 1, 2)]
    made += [ours.ones(2).cuda(), ours.ones(2, device=0), ours.cuda.FloatTensor([1]), made[0].new(2)]
    assert {x.device for x in made} == {ours.device("cuda:0")}
    assert repr(made[0]) == "tensor([1., 1.], device='cuda:0')"
    assert ours.ones(2).is_cpu and ours.accelerator.current_accelerator().type == "cuda"
    with pytest.raises(TypeError, match=r"cpu\(\)"):
        made[0].numpy()
    with pytest.raises(RuntimeError, match="one device"):
        made[0] + ours.ones(2)


class Descent:
    def __init__(self, parameter):
        self.param_groups = [{"params": [parameter]}]

    def step(self):
        (parameter,) = self.param_groups[0]["params"]
        parameter.data -= parameter.grad


def test_the_scaler_unscales_and_skips_overflows(device):
    w, scaler = ours.ones(2, device=device, requires_grad=True), ours.amp.GradScaler(device, 1024.0)
    optimizer = Descent(w)
    for factor in (0.25, 1e38):
        w.grad = None
        with warnings.catch_warnings(action="error"):
            scaler.scale((w * factor).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    assert (w.tolist(), scaler.get_scale()) == ([0.75, 0.75], 512)
