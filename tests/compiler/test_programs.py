"""Random programs give the same values, dtypes, aliases and gradients compiled as they do eagerly."""

from hypothesis import Phase, given, settings

from minigrad._base import dispatch
from tests.compiler.programs import check, programs

EXAMPLES = settings().max_examples


@settings(max_examples=EXAMPLES)
@given(program=programs())
def test_through_the_interpreter(device, pure, program):
    with dispatch.settings(kernels=False, any_size=True):
        check(program, device, pure)


@settings(max_examples=EXAMPLES // 8, phases=[Phase.generate])
@given(program=programs(["float32", "float64", "bool"]))
def test_through_kernels(pure, program):
    with dispatch.settings(any_size=True):
        check(program, "cpu", pure)


@settings(max_examples=EXAMPLES // 3, phases=[Phase.generate])
@given(program=programs())
def test_through_cuda(cuda, pure, program):
    check(program, cuda, pure)
