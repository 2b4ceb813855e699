"""Fused attention. Without a GPU, a stand-in computes and the real frontend only checks our graphs."""

import functools
import importlib.util
import subprocess
import sys

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from minigrad._base import dispatch
from minigrad._kernels.cudnn import frontend
from tests.kernels.cudnn.running import check, normal

pytestmark = pytest.mark.cuda
BOTH = {"blocked_attention", "blocked_attention_backward"}
SHAPES = (2, 4, 64, 8), (2, 2, 70, 8), (2, 2, 70, 16)
grouped = functools.partial(F.scaled_dot_product_attention, enable_gqa=True)


@pytest.mark.parametrize("dtype", [mg.float16, mg.bfloat16], ids=str)
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("mask", [None, (70,), (64, 70), (2, 1, 1, 70), (2, 4, 64, 70)], ids=str)
def test_results(cudnn, dtype, causal, mask):
    allowed = mask and np.random.default_rng(0).random(mask) < 0.6

    def attend(*inputs):
        return grouped(*inputs, mask and mg.tensor(allowed, device=inputs[0].device), is_causal=causal)

    assert check(attend, normal(*SHAPES, dtype=dtype)) == BOTH


def test_slices_of_one_projection_are_read_and_joined_without_a_copy(cudnn):
    def attend(x):
        heads = x.reshape(2, 64, 6, 8).swapaxes(1, 2)
        y = F.scaled_dot_product_attention(heads[:, :2], heads[:, 2:4], heads[:, 4:]).swapaxes(1, 2)
        assert x.device == "cpu" or y._array.flags.c_contiguous
        return y

    assert check(attend, normal((2, 64, 48), dtype=mg.float16)) == BOTH


@pytest.mark.parametrize("lead", [(), (2,)])
def test_fewer_axes_and_misaligned_rows(cudnn, lead):
    def attend(x):
        return F.scaled_dot_product_attention(x[..., 1:9], x[..., :8], x[..., 2:])

    assert check(attend, normal((*lead, 64, 10), dtype=mg.float16)) == BOTH


def test_transforms(cudnn):
    def attend(x):
        return F.scaled_dot_product_attention(x, x, x, is_causal=True)

    def transformed(x):
        (slope,) = mg.autograd.grad(attend(x).sum(), [x], create_graph=True)
        return (
            slope,
            mg.vmap(attend)(x),
            mg.vmap(mg.grad(lambda x: attend(x).sum()))(x),
            mg.jvp(attend, (x,), (x,))[1],
        )

    assert "blocked_attention" in check(transformed, normal((2, 64, 8), dtype=mg.float16, scale=0.5), 1e-2)


def taken(*shapes, dtype=mg.float16, **options):
    q, k, v = (mg.ones(shape, dtype, device="cuda", requires_grad=True) for shape in shapes or SHAPES)
    with dispatch.settings(log=(log := [])):
        grouped(q, k, v, **options).sum().backward()
    return {call.name for call in log if "cudnn" in (call.kernel or "")}


def test_calls_that_are_not_for_cudnn_go_elsewhere_quietly(cudnn):
    assert not taken(dtype=mg.float32)
    assert not taken(dropout_p=0.1)
    assert not taken(attn_mask=mg.zeros(70, mg.float32, device="cuda"))
    assert not taken((1, 3, 8), (1, 70, 8), (1, 70, 8))
    assert not taken(*[(1, 64, 4)] * 3)
    with mg.backends.cudnn.flags(deterministic=True):
        assert taken() == {"blocked_attention"}


def test_a_graph_is_built_once(standin):
    taken()
    standin.frontend.counts.clear()
    taken()
    assert standin.frontend.counts == {"sdpa": 1, "sdpa_backward": 1}


@pytest.mark.parametrize(
    ("tamper", "trusted"),
    [
        (lambda results: [results[0] * 1.1, *results[1:]], set()),
        (lambda results: [results[0], results[1] * 1.44, *results[2:]], {"blocked_attention"}),
    ],
)
def test_a_library_that_lies_is_not_used(standin, tamper, trusted):
    standin.frontend.tamper = tamper
    with pytest.warns(RuntimeWarning, match="attention layers without cuDNN.*off by"):
        assert check(grouped, normal(*SHAPES, dtype=mg.float16)) == trusted


def test_a_plan_with_room_for_every_score_is_not_used(standin):
    standin.frontend.workspace = 2**40
    with pytest.warns(RuntimeWarning, match="workspace_limit"):
        assert not taken()


def test_without_the_frontend(standin, monkeypatch):
    monkeypatch.setattr(frontend, "load", lambda: importlib.import_module("no_such_frontend"))
    with pytest.warns(RuntimeWarning, match="pip install nvidia-cudnn-frontend"):
        assert not check(grouped, normal(*SHAPES, dtype=mg.float16))


@pytest.mark.slow
@pytest.mark.hardware_free
@pytest.mark.skipif(importlib.util.find_spec("cudnn") is None, reason="needs nvidia-cudnn-frontend")
def test_the_real_frontend_accepts_our_graphs(pytestconfig):
    command = [sys.executable, "-m", "tests.kernels.cudnn.real_frontend"]
    result = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout) == (0, "24 graphs\n"), result.stdout + result.stderr
