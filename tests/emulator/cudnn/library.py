"""The stand-in's exported functions, its handles and descriptors, and the faults that a test can give it."""

import collections
import copy
import ctypes
import functools
import itertools
import re
import threading
import traceback
from types import SimpleNamespace

import numpy as np

from minigrad._base.devices import cupy
from minigrad._kernels.cudnn import api
from tests.emulator.cudnn import convolution, norms, recurrent
from tests.emulator.cudnn.frontend import Frontend
from tests.emulator.cudnn.memory import DTYPES, EXECUTION_FAILED, Refused, ints
from tests.emulator.driver import linking
from tests.emulator.driver.work import Work, submit

_NAMES = {api.symbol(name): name for name in api.PROTOTYPES}
_ERROR = ctypes.create_string_buffer(b"CUDNN_STATUS_PRETEND")
Call = collections.namedtuple("Call", "name arguments")


class StandIn:
    """Honest until told otherwise: `tamper` maps the name of a call to a function of its arguments.

    That function runs first, and may change them or raise `Refused`. Misuse that the real library might
    answer with a crash or a wrong number is listed in `misuses`.
    """

    def __init__(self):
        self.calls, self.misuses, self.tamper, self.objects = [], [], {}, {}
        self.frontend = Frontend()
        self._addresses = itertools.count(1)

    def __getattr__(self, symbol):
        if symbol not in _NAMES:
            raise AttributeError(symbol)
        name = _NAMES[symbol]
        result = {"getErrorString": ctypes.c_void_p}.get(name, api.PROTOTYPES[name][0])
        prototype = ctypes.CFUNCTYPE(result, *api.parameters(name).values())
        return prototype(lambda *values: self._answer(name, values))

    def named(self, prefix):
        """The arguments of each call so far whose name starts with `prefix`."""
        return [call.arguments for call in self.calls if call.name.startswith(prefix)]

    def fail(self, name, when=lambda arguments: True):
        def refuse(arguments):
            if when(arguments):
                raise Refused(EXECUTION_FAILED)

        self.tamper[name] = refuse

    def _answer(self, name, values):
        if name in api.OTHER_RESULTS:
            return {"getVersion": 90000, "getErrorString": ctypes.addressof(_ERROR)}.get(name)
        if linking.is_muted and not name.startswith(("create", "destroy", "get", "set")):
            return 0
        try:
            arguments = SimpleNamespace(**dict(map(self._resolved, api.parameters(name), values)))
            self.calls.append(Call(name, arguments))
            self.tamper.get(name, id)(arguments)
            with np.errstate(all="ignore"):
                self._do(name, arguments)
        except Refused as refusal:
            return refusal.args[0]
        except Exception:  # which ctypes would swallow
            self.misuses.append(traceback.format_exc())
            return EXECUTION_FAILED
        return 0

    def _resolved(self, parameter, value):
        is_object = (parameter == "handle" or parameter.endswith("Desc")) and isinstance(value, int)
        return parameter, self.objects[value] if is_object else value

    def _do(self, name, a):
        first = next(iter(vars(a).values()))
        if name.startswith("create"):
            first[0] = address = next(self._addresses)
            self.objects[address] = SimpleNamespace(address=address, place=_place(), stream=0, reserves={})
        elif name.startswith("destroy"):
            del self.objects[first.address]
        elif name == "setStream":
            a.handle.stream = a.streamId or 0
        else:
            if hasattr(a, "handle"):
                assert a.handle.place == _place(), "a handle of another device or thread"
                assert a.handle.stream == cupy().cuda.get_current_stream().ptr, "not on the current stream"
            if name.startswith("set"):
                vars(first).update(vars(a), **_described(name, a))
            elif name.startswith("get"):
                _implementation(name)(a)
            else:
                run = functools.partial(_implementation(name), _as_it_is_now(a))
                submit(Work("library", f"cudnn {name}", a.handle.stream, run))


def _as_it_is_now(a):
    """The arguments with copies of their descriptors and host scalars, which the caller may go on to free."""
    kept = SimpleNamespace(**{name: copy.copy(value) for name, value in vars(a).items()}, scalars=[])
    for name, address in vars(a).items():
        if name.startswith(("alpha", "beta")):
            kept.scalars.append(scalar := ctypes.create_string_buffer(ctypes.string_at(address, 8)))
            setattr(kept, name, ctypes.addressof(scalar))
    return kept


def _place():
    return cupy().cuda.runtime.getDevice(), threading.get_ident()


def _described(name, a):
    """What a descriptor holds, other than the plain arguments that set it."""
    if name == "setTensorNdDescriptor":
        return {
            "dtype": DTYPES[a.dataType],
            "shape": ints(a.dimA, a.nbDims),
            "strides": ints(a.strideA, a.nbDims),
        }
    if name == "setFilterNdDescriptor_v4":
        shape = ints(a.filterDimA, a.nbDims)
        memory = np.moveaxis(np.empty((shape[0], *shape[2:], shape[1]), np.uint8), -1, 1)
        return {"dtype": DTYPES[a.dataType], "shape": shape, "strides": memory.strides if a.format else None}
    if name == "setConvolutionNdDescriptor_v3":
        fields = {"padding": a.padA, "stride": a.filterStrideA, "dilation": a.dilationA}
        return {field: ints(address, a.arrayLength) for field, address in fields.items()}
    if name == "setRNNDataDescriptor":
        assert set(ints(a.seqLengthArray, a.batchSize)) == {a.maxSeqLength}, "only equal lengths are imitated"
        return {
            "dtype": DTYPES[a.dataType],
            "shape": (a.maxSeqLength, a.batchSize, a.vectorSize),
            "strides": None,
        }
    return {}


def _implementation(name):
    if query := re.fullmatch(r"getConvolution(\w+?)(Algorithm_v7|WorkspaceSize)", name):
        return lambda a: (convolution.rank if query[2] == "Algorithm_v7" else convolution.size)(query[1], a)
    return next(getattr(module, name) for module in (convolution, norms, recurrent) if hasattr(module, name))
