"""The gradients of slices, which a GPU joins where they cover their tensor."""

import numpy as np
import pytest

import minigrad as mg

CUTS = {
    "split": lambda x: mg.split(x, 3, 1),
    "last axis": lambda x: [x[..., 8:], x[..., :3], x[..., 3:8]],
    "rows": list,
    "behind views": lambda x: mg.split(x.reshape(8, 6, 2, 12).swapaxes(1, 2), 2, 1),
    "a gap": lambda x: [x[:, :2], x[:, 4:]],
    "a gap and an overlap": lambda x: [x[:, :3], x[:, 1:4]],
    "the same half twice": lambda x: [x[:4], x[:4]],
    "two axes": lambda x: [x[:4], x[:, 3:]],
    "two views": lambda x: [x.swapaxes(0, 1)[:3], x[4:]],
    "from the end": lambda x: [x[-4:], x[4:]],
    "with the whole": lambda x: [x[:4], x, x[4:]],
    "with steps": lambda x: [x[::2], x[4:]],
}


@pytest.mark.parametrize("dtype", [mg.float32, mg.float16], ids=str)
@pytest.mark.parametrize("name", CUTS)
def test_each_element_gets_its_slices_gradients(device, name, dtype):
    x = mg.ones((8, 6, 24), dtype, device=device, requires_grad=True)
    parts, positions = CUTS[name](x * 1), CUTS[name](mg.arange(x.size).reshape(x.shape))
    expected, slopes = np.zeros(x.size), []
    for number, where in enumerate(positions):
        slope = (where.numpy() + number) % 7
        np.add.at(expected, where.numpy(), slope)
        slopes.append(mg.tensor(slope, dtype, device=device))
    (grad,) = mg.autograd.grad(parts, [x], slopes)
    np.testing.assert_array_equal(grad.numpy().ravel(), expected.astype(dtype), strict=True)


def test_what_no_slice_selects_has_no_say(device):
    x = mg.tensor([1.0, 4.0, 0.0], device=device, requires_grad=True)
    y = mg.sqrt(x)
    (y[:1] + y[1:2]).sum().backward()
    assert x.grad.tolist() == [0.5, 0.25, 0]
