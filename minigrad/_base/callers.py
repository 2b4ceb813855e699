"""Reading the call stack, where a library handles a tensor through no protocol that says what it wants."""

from __future__ import annotations

import dis
import linecache
import sys
from types import FrameType
from typing import NamedTuple

# These compute on their caller's behalf.
_LIBRARIES = {"minigrad", "numpy", "cupy", "scipy", "pandas", "sklearn", *sys.stdlib_module_names}
_PLOTTING = ("matplotlib.", "mpl_toolkits.")
# These only show or compare the values that they are given.
_DISPLAYING = (
    *_PLOTTING, "seaborn.", "plotly.", "logging.", "numpy.testing.", "numpy._core.arrayprint.",
    "_pytest.",
)  # fmt: skip


class Line(NamedTuple):
    file: str
    number: int
    function: str

    def source(self) -> str:
        return linecache.getline(self.file, self.number).strip()

    def __str__(self) -> str:
        source = self.source()
        return f'  File "{self.file}", line {self.number}, in {self.function}' + (
            source and f"\n    {source}"
        )


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _library_frames() -> list[FrameType]:
    """The stack, from the caller out to the first frame that is no numerical or standard library's."""
    frames = [sys._getframe(1)]
    while module_of(frames[-1]).partition(".")[0] in _LIBRARIES and frames[-1].f_back is not None:
        frames.append(frames[-1].f_back)
    return frames


def users_line() -> Line:
    frame = _library_frames()[-1]
    return Line(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def is_displaying() -> bool:
    """Whether the running call was made to plot, log or assert."""
    return any(f"{module_of(frame)}.".startswith(_DISPLAYING) for frame in _library_frames())


def _instruction(frame: FrameType) -> bytes:
    return frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]


_PERCENT = {
    bytes([step.opcode, step.arg or 0])
    for step in dis.get_instructions(compile("a % b; a %= b", "", "exec"))
    if step.opname == "BINARY_OP"
}


def is_formatting(frame: FrameType) -> bool:
    """Whether `frame` is at a `%`. That converts a tensor only in `"%f" % x`, since numbers defer to it."""
    return _instruction(frame) in _PERCENT


def may_be_shuffling(frame: FrameType) -> bool:
    """Whether `frame` assigns by way of `random.shuffle` or of compiled code, such as NumPy's shuffle."""
    by_a_call = dis.opname[_instruction(frame)[0]] != "STORE_SUBSCR"
    return module_of(frame) == "random" or (by_a_call and frame.f_code.co_name != "__setitem__")


def is_matplotlib_type_check(frame: FrameType) -> bool:
    """Whether `frame` is an `isinstance` of an abstract class, such as `numbers.Real`, in matplotlib."""
    caller = frame.f_back
    return module_of(frame) == "abc" and caller is not None and module_of(caller).startswith(_PLOTTING)


def scipy_entry(frame: FrameType | None, package: str) -> str | None:
    """The function through which the call entered `scipy.<package>`, if `frame` is inside it.

    `sparse_matrix @ x` converts `x` with `np.asanyarray`, which would cut the graph. The optimizers convert
    gradients with `np.atleast_1d`, then pass the result to C as an ndarray.
    """
    name = None
    while frame is not None and module_of(frame).startswith(f"scipy.{package}._"):
        name, frame = frame.f_code.co_name, frame.f_back
    return name


def wants_plain_arrays(frame: FrameType | None) -> bool:
    """Whether `frame` is in matplotlib or pandas, or in NumPy on their behalf.

    They expect ndarrays back from `np.*` calls, and know nothing of bfloat16.
    """
    while frame is not None and module_of(frame).startswith("numpy."):
        frame = frame.f_back
    return frame is not None and module_of(frame).startswith((*_PLOTTING, "pandas."))
