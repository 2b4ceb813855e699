"""With a library that lies, fails or is missing, results stay right and the user hears of it once."""

import ctypes
import warnings

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from minigrad._kernels.cudnn import api, library
from tests.emulator.cudnn.memory import read
from tests.kernels.cudnn.running import FAMILIES, check, check_family, normal

_NEARLY_ONE = {4: ctypes.c_float(1.001), 8: ctypes.c_double(1.001)}
COMPUTING = {
    "convolutionForward": "conv",
    "convolutionBackwardData_v3": "conv",
    "convolutionBackwardFilter_v3": "conv",
    "batchNormalizationForwardTraining": "training",
    "batchNormalizationBackward": "training",
    "batchNormalizationForwardInference": "inference",
    "LRNCrossChannelForward": "lrn",
    "LRNCrossChannelBackward": "lrn",
    "RNNForward": "lstm",
    "RNNBackwardData_v8": "lstm",
    "RNNBackwardWeights_v8": "lstm",
}


def falls_back(family, match):
    """The first run warns once, and the second not at all."""
    with pytest.warns(RuntimeWarning, match=match) as caught:
        check_family(family)
    assert len(caught) == 1
    return check_family(family)


def _scaled(factor, itemsize=4):
    return lambda a: setattr(a, factor, ctypes.addressof(_NEARLY_ONE[itemsize]))


def _swapped(first, second):
    return lambda a: vars(a).update({first: getattr(a, second), second: getattr(a, first)})


def _measures_the_mean_again(a):
    a.kept = read(a.xDesc, a.x).mean((0, 2, 3))
    a.savedMean = a.kept.ctypes.data


LIES = [
    ("conv", "convolutionForward", _scaled("alpha")),
    ("conv", "convolutionForward", _swapped("alpha", "beta")),  # leaves its output unwritten
    ("conv", "convolutionBackwardData_v3", _scaled("alpha")),
    ("conv", "convolutionBackwardFilter_v3", _scaled("alpha")),
    ("conv", "setConvolutionMathType", lambda a: setattr(a, "mathType", api.DEFAULT_MATH)),  # TF32, unasked
    ("training", "batchNormalizationForwardTraining", lambda a: setattr(a, "epsilon", 1e-5)),
    ("training", "batchNormalizationForwardTraining", lambda a: setattr(a, "exponentialAverageFactor", 0.9)),
    ("training", "batchNormalizationBackward", _scaled("alphaDataDiff")),
    ("training", "batchNormalizationBackward", _swapped("dBnScaleResult", "dBnBiasResult")),
    ("training", "batchNormalizationBackward", _measures_the_mean_again),
    ("inference", "batchNormalizationForwardInference", _swapped("bnScale", "bnBias")),
    ("lrn", "setLRNDescriptor", lambda a: setattr(a, "lrnAlpha", a.lrnAlpha * a.lrnN)),
    ("lrn", "LRNCrossChannelBackward", _scaled("alpha", 8)),
    ("lstm", "getRNNWeightParams", lambda a: setattr(a, "linLayerID", a.linLayerID ^ 1)),  # the gates' order
    ("lstm", "RNNForward", lambda a: setattr(a, "cx", None)),
    ("lstm", "RNNBackwardData_v8", lambda a: setattr(a, "dcy", None)),
    ("lstm", "RNNBackwardWeights_v8", lambda a: [*a.rnnDesc.reserves.values()][-1]["weights"][3].fill(0)),
]


@pytest.mark.parametrize("family", FAMILIES)
def test_an_honest_library_is_tried_once_and_then_trusted(standin, family):
    assert check_family(family)
    first = len(standin.calls)
    check_family(family)
    assert len(standin.calls) - first < first / 2
    assert library.status() == ("ctypes", 90000, None, 1, ())


@pytest.mark.parametrize(("family", "call", "lie"), LIES)
def test_a_lie_in_any_pass_is_caught_before_use(standin, family, call, lie):
    standin.tamper[call] = lie
    assert not falls_back(family, "was off by")
    assert "was off by" in library.status().declined[0]


@pytest.mark.parametrize(
    ("call", "family"), [*COMPUTING.items(), ("create", "conv"), ("setTensorNdDescriptor", "training")]
)
def test_a_call_that_always_fails(standin, call, family):
    standin.fail(call)
    assert not falls_back(family, f"{call} failed with CUDNN_STATUS_PRETEND")


@pytest.mark.parametrize(("call", "family"), COMPUTING.items())
def test_a_call_that_fails_only_after_its_self_test(standin, call, family):
    taken = check_family(family)
    standin.fail(call)
    assert falls_back(family, f"{call} failed") < taken
    attempts = len(standin.named(call))
    check_family(family)
    assert len(standin.named(call)) == attempts


def test_a_failure_at_one_size_leaves_the_others_alone(standin):
    standin.fail("convolutionForward", lambda a: a.xDesc.shape[0] == 3)
    assert "conv" not in falls_back("conv", "convolutionForward failed")
    assert "conv" in check(FAMILIES["conv"][0], normal((1, 2, 4, 5), (3, 2, 3, 3)))


def test_each_kind_has_its_own_self_test(standin):
    def lie_when_strided(a):
        if a.convDesc.stride != (1, 1):
            _scaled("alpha")(a)

    standin.tamper["convolutionForward"] = lie_when_strided
    assert check_family("conv")
    with pytest.warns(RuntimeWarning, match="some convolutions without cuDNN"):
        assert not check(lambda x, w: F.conv2d(x, w, padding=1, stride=2), normal(*FAMILIES["conv"][1]))
    assert check_family("conv")


def test_a_warning_that_is_an_error_leaves_the_process_usable(standin):
    standin.fail("create")
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning):
        check_family("conv")
    assert not check_family("conv")


def test_a_missing_library(standin, monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr("minigrad._base.warn_once._warned", set())
    monkeypatch.setattr(library, "_search", library._search.__wrapped__)
    monkeypatch.setattr(library, "_FILE", "libcudnn-that-is-not-installed.so")
    monkeypatch.setattr(library, "_wheel_files", lambda distribution: [])
    assert not falls_back("conv", "did not load.*pip install")
    assert not check_family("lstm")
    assert (mg.backends.cudnn.is_available(), mg.backends.cudnn.version()) == (False, None)


def test_what_cupys_binding_lacks_falls_back(standin, monkeypatch):
    old = type(
        "Old", (), {name: getattr(library.find().binding, name) for name in (*api.SHARED, "getVersion")}
    )
    found = library.Library(old, library.CUPY_BINDING)
    monkeypatch.setattr(library, "_search", lambda: found)
    assert all(check_family(family) for family in ("conv", "training", "inference"))
    assert not standin.named("getConvolutionForwardAlgorithm")  # whose results Python cannot read there
    assert not falls_back("lrn", "cupy.cuda.cudnn has no createLRNDescriptor")
    assert not falls_back("lstm", "cupy.cuda.cudnn has no setRNNDescriptor_v8")


def test_self_tests_leave_random_numbers_and_pending_faults_alone(standin, cuda):
    def draws():
        return [mg.random.normal(size=2, device=device).tolist() for device in ("cpu", cuda)]

    expected = draws()
    mg.manual_seed(0)
    x = mg.ones((2, 2, 3, 3), mg.float32, device=cuda)
    x[mg.tensor([5], device=cuda)]
    y = F.local_response_norm(F.batch_norm(F.conv2d(x, x, padding=1), None, None, training=True), 3)
    assert library.status().trusted == 3
    with pytest.raises(IndexError, match="out of bounds"):
        y.numpy()
    assert draws() == expected and np.isfinite(y.numpy()).all()
