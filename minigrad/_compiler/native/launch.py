"""Calling a module on NumPy arrays. Machine code checks their forms and takes their addresses."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from minigrad._base.dtypes import Array, DType, Shape
from minigrad._compiler.native.memory import aligned_bytes
from minigrad._compiler.native.module import WORK_BETWEEN_SIGNALS, Module
from minigrad._compiler.native.windows import inverse, whole
from minigrad._graph.graph import Value
from minigrad._graph.interpreter import Diverged
from minigrad._kernels.cpu.runtime import loader

# A workspace is kept for the next call, unless it has more bytes than this.
LARGEST_KEPT = 1 << 28
_ALIGNED = 0x100
# The plan: the function, its constants, whether to release the GIL, the ndarray type, the number of arrays,
# and for each its dtype, rank, sizes and strides. It returns the function's status, or ~i for a misfit.
_LAUNCHER = f"""
%array = type {{ [{object.__basicsize__} x i8], ptr, i32, ptr, ptr, ptr, ptr, i32 }}
%plan = type {{ ptr, ptr, i64, ptr, i64, [0 x i64] }}
define internal i1 @fits(ptr %x, ptr %form) {{
entry:
  %array = load %array, ptr %x
  %rank = extractvalue %array %array, 2
  %sizes = extractvalue %array %array, 3
  %strides = extractvalue %array %array, 4
  %dtype = extractvalue %array %array, 6
  %flags = extractvalue %array %array, 7
  %wanted = load {{ ptr, i64 }}, ptr %form
  %wanted.dtype = extractvalue {{ ptr, i64 }} %wanted, 0
  %wanted.rank = extractvalue {{ ptr, i64 }} %wanted, 1
  %axes = zext i32 %rank to i64
  %bit = and i32 %flags, {_ALIGNED}
  %aligned = icmp ne i32 %bit, 0
  %same.dtype = icmp eq ptr %dtype, %wanted.dtype
  %same.rank = icmp eq i64 %axes, %wanted.rank
  %same = and i1 %same.dtype, %same.rank
  %good = and i1 %same, %aligned
  br i1 %good, label %next, label %no
next:
  %axis = phi i64 [0, %entry], [%following, %check]
  %more = icmp slt i64 %axis, %axes
  br i1 %more, label %check, label %yes
check:
  %following = add i64 %axis, 1
  %size.at = getelementptr i64, ptr %sizes, i64 %axis
  %stride.at = getelementptr i64, ptr %strides, i64 %axis
  %pair.at = getelementptr [2 x i64], ptr %form, i64 %following
  %size = load i64, ptr %size.at
  %stride = load i64, ptr %stride.at
  %pair = load [2 x i64], ptr %pair.at
  %wanted.size = extractvalue [2 x i64] %pair, 0
  %wanted.stride = extractvalue [2 x i64] %pair, 1
  %same.size = icmp eq i64 %size, %wanted.size
  %same.stride = icmp eq i64 %stride, %wanted.stride
  %single = icmp eq i64 %size, 1
  %steps = or i1 %same.stride, %single
  %fine = and i1 %same.size, %steps
  br i1 %fine, label %next, label %no
yes:
  ret i1 1
no:
  ret i1 0
}}
define i64 @launch(ptr %plan, ptr %arrays, ptr %work) {{
entry:
  %head = load %plan, ptr %plan
  %run = extractvalue %plan %head, 0
  %data = extractvalue %plan %head, 1
  %lasts = extractvalue %plan %head, 2
  %ndarray = extractvalue %plan %head, 3
  %count = extractvalue %plan %head, 4
  %forms = getelementptr %plan, ptr %plan, i32 0, i32 5
  br label %next
next:
  %i = phi i64 [0, %entry], [%following, %take]
  %form = phi ptr [%forms, %entry], [%form.next, %take]
  %x = call ptr @PyList_GetItem(ptr %arrays, i64 %i)
  %type.at = getelementptr i8, ptr %x, i64 {object.__basicsize__ - 8}
  %type = load ptr, ptr %type.at
  %is.array = icmp eq ptr %type, %ndarray
  br i1 %is.array, label %check, label %misfit
check:
  %fits = call i1 @fits(ptr %x, ptr %form)
  br i1 %fits, label %take, label %misfit
take:
  %following = add i64 %i, 1
  %address.at = getelementptr %array, ptr %x, i32 0, i32 1
  %address = load ptr, ptr %address.at
  %slot = getelementptr ptr, ptr %work, i64 %following
  store ptr %address, ptr %slot
  %rank.at = getelementptr i64, ptr %form, i64 1
  %rank = load i64, ptr %rank.at
  %form.next = getelementptr [2 x i64], ptr %form, i64 %rank, i64 2
  %more = icmp slt i64 %following, %count
  br i1 %more, label %next, label %ready
misfit:
  %which = sub i64 -1, %i
  ret i64 %which
ready:
  store i64 {WORK_BETWEEN_SIGNALS}, ptr %work
  %release = icmp ne i64 %lasts, 0
  br i1 %release, label %released, label %held
held:
  %status = call i32 %run(ptr %work, ptr %data)
  %result = zext i32 %status to i64
  ret i64 %result
released:
  %state = call ptr @PyEval_SaveThread()
  %status.2 = call i32 %run(ptr %work, ptr %data)
  call void @PyEval_RestoreThread(ptr %state)
  %result.2 = zext i32 %status.2 to i64
  ret i64 %result.2
}}"""


@functools.cache
def _launcher() -> tuple[Any, loader.Library]:
    library = loader.load(_LAUNCHER)
    prototype = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return prototype(library.address("launch")), library


class Form(NamedTuple):
    """An array without gaps, whose axes lie in memory in this `order`."""

    shape: Shape
    dtype: DType
    order: Shape
    weak: bool

    @classmethod
    def of(cls, x: Value) -> Form:
        """Laid out as the trace saw it."""
        order = list(range(len(x.shape)))
        if x.strides:
            moving = [axis for axis in order if x.shape[axis] > 1 and x.strides[axis]]
            for place, axis in zip(moving, sorted(moving, key=lambda i: -abs(x.strides[i])), strict=True):
                order[place] = axis
        return cls(x.shape, np.dtype(x.dtype.name), tuple(order), x.weak)

    @property
    def stored_shape(self) -> Shape:
        return tuple([self.shape[axis] for axis in self.order])

    def maker(self) -> Any:
        shape, axes = self.stored_shape, inverse(self.order)
        if axes == tuple(range(len(shape))):
            return functools.partial(np.empty, shape, self.dtype)
        return lambda: np.empty(shape, self.dtype).transpose(axes)

    def words(self) -> list[int]:
        strides = whole(self.stored_shape).strides
        pairs = zip(
            self.shape, [strides[axis] * self.dtype.itemsize for axis in inverse(self.order)], strict=True
        )
        return [id(self.dtype), len(self.shape), *(word for pair in pairs for word in pair)]


class Function:
    """Each call in progress has a workspace of its own, so threads and signal handlers may overlap."""

    def __init__(
        self, module: Module, constants: bytes, inputs: Sequence[Form], outputs: Sequence[Form]
    ) -> None:
        self.workspace_bytes = module.workspace_bytes
        self.numbers = [(i, form.dtype) for i, form in enumerate(inputs) if form.weak]
        self.forms = [*inputs, *outputs]
        self.makers = [form.maker() for form in outputs]
        self.launch, self.library = _launcher()[0], loader.load(module.text)
        self.constants = aligned_bytes(len(constants))
        self.constants[:] = np.frombuffer(constants, np.uint8)
        head = [self.library.address("run"), self.constants.ctypes.data, module.lasts, id(np.ndarray)]
        self.plan = np.array([*head, len(self.forms), *(x for f in self.forms for x in f.words())], np.uint64)
        self.plan_address = ctypes.c_void_p(self.plan.ctypes.data)
        self.idle: list[tuple[ctypes.c_void_p, Array]] = []

    def __call__(self, inputs: Sequence[Any]) -> list[Array] | None:
        """The outputs, or None if the interpreter has to take over."""
        outputs = [make() for make in self.makers]
        arrays = [*inputs, *outputs]
        try:
            workspace = self.idle.pop()
        except IndexError:
            memory = aligned_bytes(self.workspace_bytes)
            workspace = ctypes.c_void_p(memory.ctypes.data), memory
        try:
            for i, dtype in self.numbers:
                arrays[i] = np.array(arrays[i], dtype)
            while (status := self.launch(self.plan_address, arrays, workspace[0])) < 0:
                arrays[~status] = self._conformed(arrays[~status], self.forms[~status])
        except OverflowError:  # a Python int of more than 64 bits
            return None
        if self.workspace_bytes <= LARGEST_KEPT:
            self.idle.append(workspace)
        return None if status else outputs

    @staticmethod
    def _conformed(x: Any, form: Form) -> Array:
        if getattr(x, "shape", ()) != form.shape or getattr(x, "dtype", form.dtype) != form.dtype:
            raise Diverged(f"compiled code for {form.dtype}{list(form.shape)} got {x.dtype}{list(x.shape)}")
        array = form.maker()()
        array[...] = x
        return array
