"""cuFFT's batches of 1-d transforms, computed by NumPy."""

from ctypes import POINTER, c_int, c_size_t

import numpy as np

from tests.emulator.driver.arrays import at
from tests.emulator.driver.linking import Refused, define, entry
from tests.emulator.driver.work import Work, submit

INVALID_SIZE, FORWARD = 8, -1
_DTYPES = {"R": np.float32, "D": np.float64, "C": np.complex64, "Z": np.complex128}

_plans = [None]  # by handle


@entry()
def cufftCreate(plan: POINTER(c_int)):
    plan[0] = len(_plans)
    _plans.append({"stream": 0})


@entry()
def cufftMakePlan1d(plan: c_int, length: c_int, kind: c_int, count: c_int, workspace: POINTER(c_size_t)):
    if length < 1 or count < 1:
        raise Refused(INVALID_SIZE)
    _plans[plan].update(length=length, count=count)
    workspace[0] = 0


@entry(works=True)
def cufftSetStream(plan: c_int, stream: c_size_t):
    _plans[plan]["stream"] = stream


def _transform(x, n, kinds, direction):
    if kinds in ("R2C", "D2Z"):
        return np.fft.rfft(x)
    if kinds in ("C2C", "Z2Z"):
        return np.fft.fft(x) if direction == FORWARD else np.fft.ifft(x, norm="forward")
    # The manual leaves the result undefined unless the terms that are their own mirror images are real.
    undefined = (x[:, [0] if n % 2 else [0, -1]].imag != 0).any(axis=1, keepdims=True)
    return np.where(undefined, np.nan, np.fft.irfft(x, n, norm="forward"))


def _define_for(kinds):
    source, target = np.dtype(_DTYPES[kinds[0]]), np.dtype(_DTYPES[kinds[2]])

    @entry(f"cufftExec{kinds}", works=True)
    def _(plan: c_int, given: c_size_t, result: c_size_t, direction: c_int):
        n, count = _plans[plan]["length"], _plans[plan]["count"]

        def rows(address, dtype):
            return at(address, dtype, (count, n // 2 + 1 if source != target and dtype.kind == "c" else n))

        @np.errstate(all="ignore")
        def run():
            rows(result, target)[...] = _transform(rows(given, source), n, kinds, direction)

        submit(Work("library", f"cufftExec{kinds}", _plans[plan]["stream"], run, (count, n)))


for kinds in ("C2C", "Z2Z", "R2C", "D2Z", "C2R", "Z2D"):
    _define_for(kinds)
for name in ("Destroy", "SetAutoAllocation", "SetWorkArea"):
    define(f"cufft{name}", "succeed")
