"""What runs in PyTorch's process."""

from __future__ import annotations

import functools
import os
import pickle
import warnings
from typing import Any

from minigrad._base.dtypes import Array
from minigrad._base.trees import leaves
from minigrad.opperf._draw import Call
from minigrad.opperf._inputs import in_dtype, is_float, map_arrays
from minigrad.opperf._prepared import SPARSE_ROWS
from minigrad.opperf._records import Settings
from minigrad.opperf._timing import Passes, Samples, fingerprint, noise, sample, settle
from minigrad.opperf._torch_equivalents import equivalent


class Worker:
    def start(self, settings: Settings, threads: int) -> str:
        import torch

        self.torch, self.device, self.dtype = torch, settings.device, getattr(torch, settings.dtype)
        torch.set_num_threads(threads)
        torch.set_default_dtype(torch.float64 if settings.dtype == "float64" else torch.float32)
        torch.empty(1, device=self.device)
        torch.backends.cudnn.benchmark = True
        self.wait = (lambda: None) if self.device == "cpu" else lambda: torch.cuda.synchronize(self.device)
        return str(torch.__version__)

    def has(self, name: str) -> bool:
        return equivalent(self.torch, name, self.device) is not None

    def load(self, name: str, call: Call, run_backward: bool) -> tuple[list[tuple[int, float]], bool]:
        """Make the case ready and run it once. Give its fingerprint, and whether it has a backward pass."""
        function = equivalent(self.torch, name, self.device)
        assert function is not None
        call = in_dtype(map_arrays(call, self._place), self.dtype)
        inputs = list({id(x): x for x in self._tensors((call.args, call.kwargs))}.values())
        if name.startswith("optim."):
            outputs = self._optimizer(name, function, call, inputs)
        else:
            outputs = self._op(function, call, inputs if run_backward else [])
        first = [y.detach().cpu().resolve_conj() for y in outputs[:1]]
        readable = [(y.float() if y.dtype == self.torch.bfloat16 else y).numpy() for y in first]
        return fingerprint(readable), self.passes.backward is not None

    def sample(self, warmup: tuple[int, float], runs: tuple[int, float]) -> Samples:
        sample(self.passes, *warmup)
        samples = sample(self.passes, *runs)
        settle()
        return samples

    def _tensors(self, tree: Any) -> list[Any]:
        return [x for x in leaves(_as_tuples(tree)) if isinstance(x, self.torch.Tensor)]

    def _place(self, x: Array, tracked: bool) -> Any:
        # A copy, so that the memory comes from PyTorch's own, aligned allocator.
        shared = self.torch.from_numpy(
            x if x.flags.writeable and min(x.strides, default=0) >= 0 else x.copy()
        )
        return shared.to(self.device, self.dtype if is_float(x) else None, copy=True).requires_grad_(tracked)

    def _like(self, x: Any) -> Any:
        return self.torch.empty_like(x).copy_(self.torch.from_numpy(noise(tuple(x.shape))))

    def _op(self, function: Any, call: Call, inputs: list[Any]) -> list[Any]:
        forward = functools.partial(function, *call.args, **call.kwargs)
        result = forward()
        outputs, tracked = self._tensors(result), [x for x in inputs if x.requires_grad]
        cotangents = [self._like(y) for y in outputs if y.requires_grad]
        grad, tensor = self.torch.autograd.grad, self.torch.Tensor

        def backward(result: Any) -> Any:
            ends = (
                [result]
                if isinstance(result, tensor)
                else [y for y in self._tensors(result) if y.requires_grad]
            )
            return grad(ends, tracked, cotangents, allow_unused=True)

        self.passes = Passes(forward, None, self.wait)
        if cotangents and tracked:
            try:
                backward(result)
            except RuntimeError:  # it has no derivative, so only the forward passes are compared
                return outputs
            self.passes = Passes(forward, backward, self.wait)
        return outputs

    def _optimizer(self, name: str, kind: Any, call: Call, params: list[Any]) -> list[Any]:
        for p in params:
            p.grad = gradient = self._like(p.requires_grad_())
            if name == "optim.SparseAdam":
                rows = self.torch.arange(0, len(p), SPARSE_ROWS, device=self.device)
                p.grad = self.torch.sparse_coo_tensor(rows[None], gradient[rows], p.shape).coalesce()
        self.passes = Passes(call(kind).step, None, self.wait)
        self.passes.forward()
        return params


def _as_tuples(tree: Any) -> Any:
    """PyTorch's named results are tuples that cannot be rebuilt as others can."""
    return tuple(map(_as_tuples, tree)) if isinstance(tree, tuple | list) else tree


def serve() -> None:
    requests, answers = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not get among the answers
    warnings.simplefilter("ignore")
    worker = Worker()
    while requests.peek(1):
        method, args = pickle.load(requests)
        try:
            answer = None, getattr(worker, method)(*args)
        except Exception as error:
            answer = f"{type(error).__name__}: {error}".splitlines()[0], None  # type: ignore[assignment]
        try:
            pickle.dump(answer, answers)
            answers.flush()
        except BrokenPipeError:  # whoever asked was killed
            os._exit(1)
