"""PyTorch, in a process of its own: it shares no thread pool, allocator or BLAS with minigrad."""

from __future__ import annotations

import contextlib
import importlib.util
import io
import math
import pickle
import subprocess
import sys
from typing import Any

import numpy as np

from minigrad._kernels.cpu.runtime import threads
from minigrad.opperf._records import Settings

_START = "import sys; sys.path[:] = sys.argv[1:]; from minigrad.opperf._torch import serve; serve()"


class PeerError(Exception):
    """Why PyTorch has no time for a case."""


class _Pickler(pickle.Pickler):
    def reducer_override(self, x: Any) -> Any:
        """A channels-last array would arrive in C order, and PyTorch be timed on another layout."""
        if type(x) is not np.ndarray or x.flags.c_contiguous:
            return NotImplemented
        order = np.argsort(np.negative(x.strides), kind="stable")
        return np.transpose, (np.ascontiguousarray(x.transpose(order)), np.argsort(order).tolist())


def pack(message: Any) -> bytes:
    _Pickler(stream := io.BytesIO()).dump(message)
    return stream.getvalue()


class Peer:
    def __init__(self, settings: Settings) -> None:
        if importlib.util.find_spec("torch") is None:
            raise ModuleNotFoundError("opperf: timing against torch needs PyTorch: pip install torch")
        self.settings = settings
        self.process: subprocess.Popen[bytes] | None = None
        try:
            self.version: str = self._start()
        except BaseException as error:
            self.close()
            if isinstance(error, PeerError):
                raise RuntimeError(f"opperf: PyTorch did not start on {settings.device}: {error}") from None
            raise

    def _start(self) -> Any:
        # In its own process group, so that Ctrl-C reaches only us. Not in its own session, which Linux
        # would give a share of the CPU unlike ours. It ends when its input does.
        self.process = subprocess.Popen(
            [sys.executable, "-c", _START, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            process_group=0,
        )
        return self.ask("start", self.settings, threads.get_num_threads())

    def ask(self, method: str, *args: Any) -> Any:
        """Call a method of `_torch.Worker`, which answers once its threads have gone to sleep."""
        if self.process is None:
            self._start()
        assert self.process and self.process.stdin and self.process.stdout
        try:
            request = pack((method, args))
        except (pickle.PicklingError, AttributeError, TypeError):
            raise PeerError("its arguments cannot be sent to another process") from None
        try:
            self.process.stdin.write(request)
            self.process.stdin.flush()
            failure, answer = pickle.load(self.process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            self.close()
            raise PeerError("its process died") from None
        if failure is not None:
            raise PeerError(failure)
        return answer

    def close(self) -> None:
        if (process := self.process) is not None:
            self.process = None
            with contextlib.suppress(OSError), process:
                process.kill()


def require_same(name: str, ours: list[tuple[int, float]], theirs: list[tuple[int, float]]) -> None:
    """A ratio means something only if both did the same sum. This is no test of accuracy."""
    arbitrary = any(word in name for word in ("dropout", "rrelu", "gumbel", "empty"))
    for (size, value), (their_size, their_value) in zip(ours, theirs, strict=False):
        close = math.isclose(value, their_value, rel_tol=0.05, abs_tol=1e-4) or math.isnan(
            value + their_value
        )
        if size != their_size or not (arbitrary or close):
            raise PeerError("it gives another result")
