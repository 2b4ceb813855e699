"""Checks on values, as ops, so that they are made again when a trace is replayed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from numpy import ndarray

from minigrad._base.devices import activate, device_of, is_gpu_array
from minigrad._base.dtypes import Array
from minigrad._base.warn_once import warn
from minigrad._core.op import Op, explained
from minigrad._core.tensor import Tensor, raw
from minigrad._core.watching import watchers

Checked = TypeVar("Checked")


class Check(Op):
    """Runs `test` on its inputs' arrays, to raise or to warn, and gives its first input back.

    The caller goes on with that result, which is what keeps the check among a graph's steps. A test looks
    at each element or row alone, so that it can take a whole batch at once.
    """

    def __init__(self, test: Callable[..., None]) -> None:
        name = test.__name__.lstrip("_")
        super().__init__(
            self._tested, amp="unchanged", name=name, inputs=("x", "others"), pattern="moves", checks=True
        )
        self.test, self.variadic, self.float_options = test, True, False
        self.gradient("x")(lambda g: g)
        self.tangent("x")(lambda t, lead: t)

    def batch(self, call: Any, *inputs: Any, **options: Any) -> Any:
        rank = max((len(call.shape(i)) for i in range(1, len(inputs))), default=0)
        others = [call.full(i) for i in range(1, len(inputs))]
        others = [
            x.reshape(call.size, *(1,) * (rank + 1 - x.ndim), *x.shape[1:]) if isinstance(x, Tensor) else x
            for x in others
        ]
        return self.apply(call.full(0), *others, **options)

    def _tested(self, x: Array, *others: Any, **options: Any) -> Array:
        try:
            self.test(x, *others, **options)
        except (ValueError, TypeError, IndexError) as error:
            explained(error)
            raise
        return x.copy(order="K")

    def __call__(self, x: Checked, /, *others: Any, **options: Any) -> Checked:
        if isinstance(x, Tensor) and watchers.get():
            return cast(Checked, self.apply(x, *others, **options))
        self._place((x, *others), options)
        return x

    def _place(self, inputs: Sequence[Any], options: dict[str, Any]) -> tuple[Tensor, ...]:
        """With nothing watching, there is no need for a copy or a node."""
        arrays = list(map(raw, inputs))
        if type(arrays[0]) is ndarray or not is_gpu_array(arrays[0]):
            self.test(*arrays, **options)
        else:
            with activate(device_of(arrays[0])):
                self.test(*arrays, **options)
        return (inputs[0],)


@Check
def raise_if_any(_: Array, bad: Array, *, error: type[Exception], message: str) -> None:
    """This waits for a GPU."""
    if bad.any():
        raise error(message)


@Check
def warn_if_any(_: Array, condition: Array, *, message: str) -> None:
    """NumPy's warning about a slice. A GPU gives none, since it would have to be waited for."""
    if not is_gpu_array(condition) and condition.any():
        warn(message, RuntimeWarning)
