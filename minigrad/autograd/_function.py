"""Users' own ops."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigrad import _ops
from minigrad._base.devices import Device, activate, device_of, is_array, namespace
from minigrad._base.dtypes import DIFFERENTIABLE, Array, DType, Shape, require_numeric
from minigrad._base.trees import leaves, map_tree
from minigrad._core.backward import conjugate
from minigrad._core.copy_on_write import same_values
from minigrad._core.cuts import collecting_reads
from minigrad._core.modes import GradMode, recording
from minigrad._core.operands import SCALARS, as_tensor, common_device, is_tracked, tensors_in
from minigrad._core.rules import run_as_one_step
from minigrad._core.storage import Storage, keep, owner, read_only, tick
from minigrad._core.tape import Edge, Node, Operation, Saved, dead_end, history, output_node, pick, refusal
from minigrad._core.tensor import Tensor, describe, metadata, raw, wrap
from minigrad._core.watching import announce, reported

CAPTURED = (
    "{}: {}.forward used a tracked tensor that is not an argument of apply, so it gets no gradient. Pass it "
    "as a positional argument. For a constant, use its detach(), or mg.no_grad()."
)


class Context:
    """Carries values from `forward` to `backward`. Options can be set on it as plain attributes."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Any, ...] = ()

    def save_for_backward(self, *arrays: Any) -> None:
        """Keep `arrays` for `backward`, which finds them in `saved_tensors`."""
        self.saved_tensors = arrays

    def save_for_forward(self, *arrays: Any) -> None:
        """Keep `arrays` for `jvp`, which otherwise finds those of `backward` in `saved_tensors`."""
        self._for_jvp = arrays


class Function:
    """An op written on raw NumPy or CuPy arrays. Subclass it and call `apply`.

        class Cube(mg.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x**3

            @staticmethod
            def backward(ctx, g):
                (x,) = ctx.saved_tensors
                return 3 * x**2 * g

    `forward` returns an array or a tuple of them, and must not change its inputs. `backward` gets a gradient
    for each result and returns one, or None, for each positional argument. Under `create_graph` it gets
    Tensors, so a rule written with operators and `np.*` calls on the inputs and results has every order.

    An optional `jvp(ctx, *tangents)` gets a tangent for each positional argument, or None for one that is no
    float array, and returns the results'. Without it, forward mode differentiates `backward`.

    `vmap` calls it for each example. With `generate_vmap_rule = True` it maps the methods, on Tensors.
    """

    generate_vmap_rule = False

    # Subclasses choose their own parameters.
    forward: Callable[..., Any]
    backward: Callable[..., Any]
    jvp: Callable[..., Any]

    @classmethod
    @reported()
    def apply(cls, *args: Any, **options: Any) -> Any:
        """Run `forward` and record it. Keyword arguments are options, and get no gradient."""
        name = cls.__name__
        if not hasattr(cls, "forward"):
            raise NotImplementedError(f"{name} needs a static method forward(ctx, ...)")
        if is_tracked([options, [arg for arg in args if not isinstance(arg, Tensor)]]):
            raise TypeError(
                f"{name}.apply: a tensor inside a container or passed by keyword would get no gradient; "
                "pass each as a positional argument"
            )
        announce("untraceable", f"it calls the Function {name}, which may do anything")
        device = common_device(name, args)
        inputs = [as_tensor(arg, name) if is_array(arg) or isinstance(arg, Tensor) else arg for arg in args]
        parents = [x._current_node() if isinstance(x, Tensor) and recording.get() else None for x in inputs]
        given = [read_only(x._array) if isinstance(x, Tensor) else x for x in inputs]
        ctx = Context(tuple(parent is not None for parent in parents))
        with activate(device):
            start = tick()
            with collecting_reads(instead_of_marks=True) as reads:
                returned = cls.forward(ctx, *given, **options)
            arrays = list(returned) if isinstance(returned, tuple) else [returned]
            used = [read.node for read in reads if read.implicit]
            used += filter(None, (y._current_node() for y in tensors_in(arrays) if recording.get()))
            captured = _captured(name, used, parents, start) if used else ()
            # Copies, since `forward` may return its input, or a workspace that it will use again.
            what = f"the result of {name}.forward"
            results = [wrap(raw(_as_array(array, what, device)).copy(order="K")) for array in arrays]
            if any(parents) or captured:
                known = [*zip(given, inputs, strict=True), *zip(arrays, results, strict=True)]
                _Call(cls, parents, results, device).record(ctx, known, options, results, captured)
        return tuple(results) if isinstance(returned, tuple) else results[0]


def _captured(name: str, used: list[Node], parents: list[Node | None], start: int) -> tuple[Edge, ...]:
    """Edges that raise, to the tracked tensors that `forward` used without getting them as arguments."""
    nodes = history(used, start)
    nodes += [parent for node in nodes if node.time > start for parent, _, _ in node.edges]
    rule = refusal(CAPTURED.format("backward", name))
    return tuple((node, rule, None) for node in set(nodes).difference(parents) if node.time < start)


def _as_array(value: Any, what: str, device: Device) -> Array:
    if isinstance(value, SCALARS):
        return as_tensor(value, what, device)._array
    if not is_array(metadata(value)):
        raise TypeError(f"{what} must be an array, got {describe(value)}")
    require_numeric(value.dtype, what)
    if device_of(metadata(value)) != device:
        raise RuntimeError(f"{what} must be on {device} like the inputs, got {device_of(raw(value))}")
    return value


_PLAIN = (*SCALARS, str, bytes, slice, range, type, np.dtype, type(...), Device)


class _Slot(int):
    """Stands in the context for an array that the node holds, so that the engine can check and free it."""


def _map_context(ctx: Context, convert: Callable[[Any], Any]) -> Context:
    mapped = copy.copy(ctx)
    vars(mapped).update(map_tree(convert, vars(ctx)))
    return mapped


class _Call(Operation):
    """One recorded call. Slots count the arguments, then the results, then whatever else was saved."""

    joint = True
    opaque = False  # the context holds something that may depend on the inputs unseen
    hides_arrays = False  # and it is an object, which may refer to their memory

    def __init__(
        self,
        function: type[Function],
        parents: list[Node | None],
        results: list[Tensor],
        device: Device,
    ) -> None:
        super().__init__(function.__name__)
        self.function, self.parents, self.device = function, parents, device
        self.outputs = tuple(range(len(parents), len(parents) + len(results)))
        self.result_types: list[tuple[Shape, DType]] = [(result.shape, result.dtype) for result in results]

    def record(
        self,
        ctx: Context,
        known: Sequence[tuple[Any, Any]],
        options: dict[str, Any],
        results: list[Tensor],
        captured: tuple[Edge, ...],
    ) -> None:
        """Add the node. `known` pairs each array that `forward` got or gave with its tensor."""
        saved: Saved = {}
        storages: dict[int, Storage] = {}

        given, forward = leaves([[array for array, _ in known], options]), self.function.forward
        code = [getattr(forward, name, None) for name in ("__defaults__", "__kwdefaults__")]
        code += [getattr(getattr(forward, "__code__", None), "co_consts", None), dict(vars(self.function))]
        arguments, constants = (
            set(map(id, given)),
            [x for x in leaves([given, code]) if isinstance(x, SCALARS)],
        )

        def store(value: Any) -> Any:
            if not is_array(raw(value)) and not isinstance(value, np.inexact):
                # A float that is neither an argument nor written in the code may be computed from the inputs.
                derived = isinstance(value, float | complex) and value not in constants
                self.hides_arrays |= not isinstance(value, _PLAIN) and id(value) not in arguments
                self.opaque |= derived or self.hides_arrays
                return value
            slot = next((i for i, (array, _) in enumerate(known) if array is value), len(known) + len(saved))
            if slot >= len(known):  # whoever else holds it could change it unseen
                saved[slot], storages[slot] = namespace(raw(value)).array(raw(value)), Storage()
            elif isinstance(tensor := known[slot][1], Tensor):
                saved[slot], storages[slot] = keep(tensor._array, tensor._storage)
            else:
                return value
            return _Slot(slot)

        saved["ctx"] = _map_context(ctx, store)
        self.argument_types = [
            (x.shape, x.dtype) if isinstance(x, Tensor) and x.dtype in DIFFERENTIABLE else None
            for _, x in known[: len(self.parents)]
        ]
        # A closure or an object may hold any of the inputs, and cannot be handed a copy.
        saved["shared"] = {}
        for array, tensor in known[: len(self.parents)] if self.hides_arrays else ():
            if isinstance(tensor, Tensor):
                saved["shared"][store(array)] = array
        edges = tuple((parent, pick(i), i) for i, parent in enumerate(self.parents) if parent is not None)
        node = Node(self, edges + captured, saved, storages, *self.result_types[0])
        for position, result in enumerate(results):
            if result.dtype in DIFFERENTIABLE:
                result._node = node if len(results) == 1 else output_node(node, position, result._array)

    def _context(self, saved: Saved) -> Context:
        """The context with its arrays back in it: raw, or Tensors while recording."""
        for slot, array in saved["shared"].items():
            if owner(raw(saved[slot])) is not owner(array) and not same_values(raw(saved[slot]), array):
                raise RuntimeError(
                    f"backward: argument {slot} of {self.name} was changed in place, and an object on its "
                    "ctx may still refer to it. Keep arrays with ctx.save_for_backward, or change a copy."
                )

        def fetch(value: Any) -> Any:
            if not isinstance(value, _Slot):
                return value
            if not recording.get():
                return read_only(saved[value])
            return (
                saved[value] if value <= self.outputs[-1] else self._untraced(saved[value], "saved an array")
            )

        return _map_context(saved["ctx"], fetch)

    def pushes(self, node: Node) -> bool:
        return hasattr(self.function, "jvp")

    def push(self, tangents: dict[Any, Array], saved: Saved, lead: Shape) -> Any:
        if None in tangents:
            raise RuntimeError(CAPTURED.format("jvp", self.name))
        like = next(iter(tangents.values()))
        given = [
            tangents[i].copy() if i in tangents else form and np.zeros_like(like, form[1], shape=form[0])
            for i, form in enumerate(self.argument_types)
        ]
        given = [np.asarray(t) if isinstance(t, np.generic) else t for t in given]
        with GradMode(isinstance(like, Tensor)), collecting_reads(instead_of_marks=True) as reads:
            ctx = self._context(saved)
            ctx.saved_tensors = getattr(ctx, "_for_jvp", ctx.saved_tensors)
            returned = self.function.jvp(ctx, *given)
        returned = list(returned) if isinstance(returned, tuple | list) else [returned]
        if len(returned) != len(self.outputs):
            raise RuntimeError(
                f"{self.name}.jvp must return one tangent, or None, for each of the {len(self.outputs)} "
                f"results of forward, got {len(returned)}"
            )
        sources = [*(getattr(t, "_node", None) for t in given), *(read.node for read in reads)]
        for position, (t, (shape, _)) in enumerate(zip(returned, self.result_types, strict=True)):
            if t is None:
                continue
            what = f"the tangent that {self.name}.jvp returned for result {position}"
            if (t := _as_array(t, what, self.device)).shape != shape:
                raise RuntimeError(f"{what} must have shape {shape}, got {t.shape}")
            if not isinstance(like, Tensor):
                t = raw(t).copy(order="K")
            elif not isinstance(t, Tensor):
                t = self._untraced(as_tensor(t).copy(), "returned a raw array", sources)
            elif self.opaque or reads:
                t = t + self._untraced(_ops.zeros_like(t), "saved or made a float or an object", sources)
            returned[position] = t
        return returned if len(returned) > 1 else returned[0]

    def gradients(self, g: Any, saved: Saved) -> list[Array]:
        if not hasattr(self.function, "backward"):
            raise NotImplementedError(
                f"{self.name} needs a static method backward(ctx, g) to be differentiated"
            )
        parts = g if isinstance(g, tuple) else (g,)
        if not recording.get() and any(isinstance(part, Tensor) for part in parts):  # a traced pass
            arrays = {name: raw(value) for name, value in saved.items()}
            return run_as_one_step(self.run_backward, [arrays, *parts], {})  # type: ignore[no-any-return]
        return self.run_backward(saved, *parts)

    def run_backward(self, saved: Saved, *parts: Array) -> list[Array]:
        ctx, gradients = self._context(saved), []
        for part, (shape, dtype) in zip(parts, self.result_types, strict=True):
            if part is None:
                zeros = as_tensor(np.zeros((), dtype)[()], self.name, self.device)
                part = np.broadcast_to(zeros if recording.get() else zeros._array, shape)
            # A copy, because other nodes may be waiting for this same array and rules like to write to it.
            part = conjugate(part)
            gradients.append(np.array(part) if isinstance(part, np.generic) else part.copy())
        sources = [getattr(part, "_node", None) for part in gradients]
        with collecting_reads(instead_of_marks=True) as reads:
            returned = self.function.backward(ctx, *gradients)
        returned = list(returned) if isinstance(returned, tuple | list) else [returned]
        if len(returned) < len(self.parents) or any(x is not None for x in returned[len(self.parents) :]):
            raise RuntimeError(
                f"{self.name}.backward must return one gradient, or None, for each of the "
                f"{len(self.parents)} arguments of apply, got {len(returned)}"
            )
        converted = [read.node for read in reads]
        return [self._check(i, x, sources, converted) for i, x in enumerate(returned[: len(self.parents)])]

    def _check(self, position: int, grad: Any, sources: list[Node | None], converted: list[Node]) -> Array:
        parent = self.parents[position]
        if parent is None or grad is None:
            return None
        what = f"the gradient that {self.name}.backward returned for argument {position}"
        grad = _as_array(grad, what, self.device)
        trailing = zip(reversed(parent.shape), reversed(grad.shape), strict=False)
        if grad.ndim < len(parent.shape) or any(size not in (1, got) for size, got in trailing):
            raise RuntimeError(
                f"{what} must have shape {parent.shape}, or broadcast from it, got {grad.shape}"
            )
        if not recording.get():
            return conjugate(raw(grad).copy(order="K"))  # as with results
        if (self.opaque or converted) and isinstance(grad, Tensor):
            cause = "made a float or an array" if converted else "saved a float or an object"
            return conjugate(grad + self._untraced(_ops.zeros_like(grad), cause, converted))
        return conjugate(
            grad
            if isinstance(grad, Tensor)
            else self._untraced(as_tensor(grad), "returned a raw array", sources)
        )

    def _untraced(self, value: Tensor, cause: str, sources: Sequence[Node | None] = ()) -> Tensor:
        """`value` with a history that raises, since it may depend on the inputs in ways we cannot see."""
        if value.dtype not in DIFFERENTIABLE:
            return value
        message = (
            f"backward: {self.name} has no second derivative, because it {cause} that cannot be traced to "
            "its inputs. Save only inputs and results, and compute the rest in backward with operators and "
            "np.* calls. For forward mode, a static method jvp(ctx, *tangents) will do."
        )
        return wrap(
            value._array,
            dead_end(message, filter(None, (*self.parents, *sources)), value._array),
            value._storage,
        )
