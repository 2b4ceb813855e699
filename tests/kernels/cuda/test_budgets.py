"""What full-size steps launch and allocate, on real CuPy with nothing computed."""

import math

import pytest

import minigrad as mg
import minigrad.nn.functional as F
from benchmarks.networks import NETWORKS, Framework

pytestmark = pytest.mark.cuda


def launches(driver, step):
    """Kernels, library calls, copies and fills, once the step is warm."""
    step(), step()
    with driver.recording() as done:
        step()
    assert not [work.name for work in done if work.kind in ("sync", "download")]
    return [work.name for work in done]


@pytest.mark.parametrize(("name", "most"), [("resnet", 290), ("gpt", 260)])
def test_bfloat16_launches_hardly_more_than_float32(driver, standin, name, most):
    with driver.dry():
        step = NETWORKS[name](Framework("minigrad", device="cuda"))
        single = launches(driver, step)
        step.loss = mg.amp.autocast("cuda", mg.bfloat16)(step.loss)
        half = launches(driver, step)
    assert len(single) <= most and len(half) <= 1.1 * len(single)
    if name == "resnet":  # no layer converts a dtype or a layout for itself
        assert sum(kernel.startswith("cupy_copy") for kernel in half) <= 6


def attend(length, dtype, masked=False, **options):
    def ones(*shape, dtype=dtype, requires_grad=True):
        return mg.ones(shape, dtype, device="cuda", requires_grad=requires_grad)

    q, k, v = ones(4, 16, length, 64), ones(4, 4, length, 64), ones(4, 4, length, 64)
    if masked:
        options["attn_mask"] = ones(4, 1, 1, length, dtype=masked, requires_grad=masked is not bool)
    y = F.scaled_dot_product_attention(q, k, v, enable_gqa=True, **options)
    y.backward(mg.ones_like(y))
    return q.nbytes


@pytest.mark.parametrize("with_cudnn", [False, True])
@pytest.mark.parametrize("dtype", [mg.float32, mg.bfloat16], ids=str)
@pytest.mark.parametrize(
    "options",
    [{}, {"is_causal": True, "dropout_p": 0.1}, {"masked": bool}, {"masked": mg.float32, "dropout_p": 0.1}],
    ids=str,
)
def test_attentions_memory_is_linear_in_the_length(driver, request, with_cudnn, dtype, options):
    if with_cudnn:
        request.getfixturevalue("standin")
    peaks = []
    with driver.dry():
        for length in 4096, 8192:
            before = mg.cuda.memory_allocated()
            mg.cuda.reset_peak_memory_stats()
            queries = attend(length, dtype, **options)
            peaks.append(mg.cuda.max_memory_allocated() - before)
    # The scores alone would be 128 or 256 times the size of the queries.
    assert peaks[1] <= 2.01 * peaks[0] and peaks[1] <= 16 * queries


def test_a_causal_mask_skips_the_blocks_that_it_hides(driver):
    def multiplications(**options):
        with driver.dry(), driver.recording() as done:
            attend(4096, mg.float32, **options)
        return sum(math.prod(work.details[:4]) for work in done if work.kind == "library")

    assert multiplications(is_causal=True) <= 0.52 * multiplications()
