"""Defining an op: a forward function, and a gradient rule for each input.

    @op(amp="widest")
    def _multiply(x1, x2):
        return x1 * x2

    @_multiply.gradient("x1")
    def _(g, x2):
        return g * x2

Both are plain NumPy code, which reaches CuPy arrays and Tensors through NumPy's dispatch protocols. Array
inputs are positional and options are keyword-only. After `g`, a rule's parameters name what it reads, and
only that is saved: an input, `out`, a residual, an option, all the `options`, `<input>_shape`, or the
`position` of one of `*inputs` and the integer or boolean `indices` among them. Where the inputs' gradients
share their work, one `joint_gradient` gives them all, and may read which inputs are `tracked`. A magnitude
may read `curvature`: see `_ops._arithmetic.cone`.

Every array that may depend on data is an input, indices and masks too, so that a trace can be replayed on
other values. `_core/rules.py` has what a rule needs for that. No two ops have the same name.

A rule multiplies by the plain derivative, without conjugates, and may leave its result broadcast or in
another dtype. It must not write to its arguments or return a saved array.

Forward mode needs nothing more: it reuses the gradient rule of an elementwise op or a reduction, applies an
op that moves values to the tangent, and transposes any other rule. `linear` and `tangent` are quicker.
"""

from __future__ import annotations

import functools
import inspect
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias, TypeVar

from numpy import ndarray

from minigrad._base.channels_last import channels_last_rank, elementwise
from minigrad._base.devices import CPU, activate, device_of, require_gpu_dtype
from minigrad._base.dtypes import COMPLEXES, DIFFERENTIABLE, Array
from minigrad._base.large_arrays import LARGE, call_large
from minigrad._core.modes import recording
from minigrad._core.operands import PLAIN_OPERANDS, as_operands, device_if_ready
from minigrad._core.storage import Storage, keep, owner
from minigrad._core.tape import Edge, Node, Operation, Pattern, Rule, Saved, output_node, pick
from minigrad._core.tensor import Step, Tensor, View, describe, wrap, wrap_result
from minigrad._core.watching import watched, watchers

# Under mixed precision an op runs in 16 bits, in float32, in its widest input's dtype, or as it is.
AmpClass: TypeAlias = Literal["low", "full", "widest", "unchanged"]
Function = TypeVar("Function", bound=Callable[..., Any])
# Options that hold no float.
_STRUCTURAL = ("axis", "keepdims", "dtype", "order")
# Where a value that a rule reads comes from: its name, whether only the shape is read, whether it is a
# result, and its position, which an option lacks. A plain tuple unpacks faster than a named one.
_Source: TypeAlias = tuple[str, bool, bool, int | None]

_new_tuple: Any = tuple.__new__  # a named tuple's own constructor takes twice as long


class Op(Operation):
    """A differentiable primitive. Given tensors it records; given only raw arrays it just computes.

    `forward` returns its `outputs` and then its `residuals`, which rules may read but which carry no
    gradient. It returns fresh memory, unless `view` says that it may share its one input's. Sparse
    operands are made dense for it, unless it takes them as they are: `sparse`. The inputs named
    in `uncast` keep their dtypes, under autocast and when they are saved. An op that `checks` may raise
    or warn because of its inputs' values.
    """

    batch: Any = None  # its rule for `vmap`
    draws = False  # whether `forward` moves a random generator
    seeded = False  # whether a 0-d seed from the host may come as an array on the result's GPU instead
    flags = False  # whether it flags a bad label on a GPU, which on the CPU a `Check` before it raises for

    def __init__(
        self,
        forward: Callable[..., Any],
        *,
        amp: AmpClass,
        name: str | None = None,
        inputs: Sequence[str] | None = None,
        pattern: Pattern = None,
        view: bool = False,
        sparse: bool = False,
        checks: bool = False,
        uncast: tuple[str, ...] = (),
        outputs: tuple[str, ...] = ("out",),
        residuals: tuple[str, ...] = (),
    ) -> None:
        super().__init__(name or forward.__name__.lstrip("_"))
        self.forward, self.amp, self.pattern, self.view = forward, amp, pattern, view
        self.outputs, self.residuals = outputs, residuals
        self.variadic, self.sparse, self.uncast = False, sparse, uncast
        self.float_options, self.checks = True, checks
        if inputs is None:
            parameters = inspect.signature(forward).parameters.values()
            inputs = [p.name for p in parameters if p.kind != p.KEYWORD_ONLY]
            self.variadic = any(p.kind == p.VAR_POSITIONAL for p in parameters)
            self.float_options = any(p.name not in (*inputs, *_STRUCTURAL) for p in parameters)
        self.inputs = tuple(inputs)
        self.rules: dict[str, Rule] = {}
        self.reads: dict[str, tuple[str, ...]] = {}
        self._sources: dict[str, tuple[_Source, ...]] = {}

    def gradient(self, *names: str) -> Callable[[Function], Function]:
        """Register the rule for the named inputs. An input without a rule has no gradient."""

        def register(rule: Function) -> Function:
            reads = tuple(inspect.signature(rule).parameters)[1:]
            for name in names:
                if name not in self.inputs:
                    raise ValueError(f"{self.name} has no input {name!r}, only {self.inputs}")
                bound = self._bind(rule, reads)
                self.reads[name] = reads
                self.rules[name] = _with_indices(bound) if self.variadic and "indices" in reads else bound
                self._sources[name] = tuple(map(self._source, reads))
            return rule

        return register

    def _bind(self, rule: Callable[..., Any], reads: tuple[str, ...]) -> Rule:
        """`rule`, as a function of `g` and what was saved. On large arrays it may be fused."""
        least = LARGE if self.pattern == "elementwise" and not hasattr(rule, "__wrapped__") else math.inf
        if not reads:
            return lambda g, saved: call_large(rule, g) if type(g) is ndarray and g.size >= least else rule(g)
        if len(reads) == 1:
            (name,) = reads
            return lambda g, saved: (
                call_large(rule, g, saved[name])
                if type(g) is ndarray and g.size >= least
                else rule(g, saved[name])
            )
        fetch = operator.itemgetter(*reads)
        if least > LARGE:
            return lambda g, saved: rule(g, *fetch(saved))
        return lambda g, saved: (
            call_large(rule, g, *fetch(saved))
            if type(g) is ndarray and g.size >= least
            else rule(g, *fetch(saved))
        )

    def batching(self, rule: Function) -> Function:
        """Register how `vmap` applies the op to a whole batch: see `_graph.batching.call.Call`."""
        self.batch = rule
        return rule

    def _source(self, read: str) -> _Source:
        if read == "indices" and self.variadic:
            return read, False, False, None
        for name in (read, read.removesuffix("_shape")):
            for is_result, names in enumerate((self.inputs, self.outputs + self.residuals)):
                if name in names:
                    return read, name != read, bool(is_result), names.index(name)
        return read, False, False, None

    def joint_gradient(self, *names: str) -> Callable[[Function], Function]:
        """Register the op's only rule, which returns the named inputs' gradients in that order."""

        def register(rule: Function) -> Function:
            self.gradient(*names)(rule)
            self.joint, self._joint_rule = True, self.rules[names[0]]
            self.rules = {name: pick(position) for position, name in enumerate(names)}
            return rule

        return register

    def linear(self, *names: str) -> None:
        """State that the op is linear in each named input, so that it is its own tangent rule.

        Of its other inputs, those that the named one's gradient rule does not read are passed as None.
        """
        self.linear_in += names

    def tangent(self, *names: str) -> Callable[[Function], Function]:
        """Register what the tangent `t` of each named input adds to the result's, or to each result's.

        After `t`, the rule may read what that input's gradient rule reads, any option, and `out_shape`. With
        no names, one rule serves all inputs, and `t` is a dict of the tangents that exist, by position. A
        rule that reads `lead` also takes many directions at once, along leading axes of that shape.
        """

        def register(rule: Function) -> Function:
            reads = tuple(inspect.signature(rule).parameters)[1:]
            self.tangent_rules = {**self.tangent_rules, **dict.fromkeys(names or (None,), (rule, reads))}
            return rule

        return register

    def position(self, edge: Edge) -> int:
        """Which of the inputs an edge of this op's node leads to."""
        _, rule, name = edge
        return rule.args[1] if getattr(rule, "func", None) is _call_at else self.inputs.index(name)  # type: ignore[attr-defined]

    def gradients(self, g: Any, saved: Saved) -> Any:
        return self._joint_rule(g, saved)

    def takes_constants(self, node: Node) -> bool:
        if self.view or self.variadic or self.float_options:
            return not self.view
        saved = node.saved if isinstance(node.saved, dict) else {}
        constants = set(self.inputs).difference(name for _, _, name in node.edges)
        return not all(isinstance(saved.get(name), int) for name in constants)

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        for x in inputs:
            if isinstance(x, Tensor):
                results = self.apply_many(*inputs, **options)
                return results if len(results) > 1 else results[0]
        return self.forward(*inputs, **options)

    def apply(self, *inputs: Any, **options: Any) -> Tensor:
        """Run on anything array-like, and return the first result."""
        if watchers.get():
            return self.apply_many(*inputs, **options)[0]
        return self._place(inputs, options)[0]

    def apply_many(self, *inputs: Any, **options: Any) -> tuple[Tensor, ...]:
        if watchers.get():
            return watched("on_op", Op._place)(self, inputs, options)  # type: ignore[no-any-return]
        return self._place(inputs, options)

    def _place(self, inputs: Sequence[Any], options: dict[str, Any]) -> tuple[Tensor, ...]:
        """Run on the inputs' device."""
        arrays = []
        for x in inputs:
            if x is not None and not (isinstance(x, Tensor) and type(x := x._array) is ndarray):
                break
            arrays.append(x)
        else:
            return self.execute(inputs, arrays, options, self.forward)
        if (device := device_if_ready(inputs, PLAIN_OPERANDS)) is None:
            inputs = inputs if self.sparse else as_operands(self.name, *inputs)
            device = next((device_of(x._array) for x in inputs if isinstance(x, Tensor)), CPU)
        with activate(device):
            arrays = [x._array if isinstance(x, Tensor) else x for x in inputs]
            by_element = self.pattern == "elementwise" and not self.view and "axis" not in options
            if "dtype" in options and device is not CPU:
                require_gpu_dtype(options["dtype"])
            forward = self.forward if device is CPU else self.gpu_forward
            if by_element and device is not CPU and channels_last_rank(arrays):
                forward = functools.partial(elementwise, forward)
            return self.execute(inputs, arrays, options, forward)

    @property
    def gpu_forward(self) -> Callable[..., Any]:
        return self.forward

    def forward_for(self, arrays: Sequence[Array]) -> Callable[..., Any] | None:
        """All that there is to the op on these NumPy arrays under `no_grad`, if that is one function."""
        plain = type(self).execute is Op.execute and type(self)._place is Op._place
        return self.forward if plain else None

    def execute(
        self, inputs: Sequence[Any], arrays: list[Array], options: dict[str, Any], forward: Callable[..., Any]
    ) -> tuple[Tensor, ...]:
        try:
            result = forward(*arrays, **options)
        except (ValueError, TypeError, IndexError) as error:
            raise explain(error, self.name, arrays) from None
        if type(result) is ndarray and result.shape:
            results: tuple[Tensor, ...] = (wrap(result),)
        else:
            results = tuple(map(wrap_result, result)) if isinstance(result, tuple) else (wrap_result(result),)
            for tensor in results:
                if not tensor._array.shape:  # CuPy has no scalars, so go by what NumPy's would be
                    tensor._storage.scalar = self.pattern != "moves" or self.view or _is_scalar(inputs[0])
        if self.rules and recording.get() and (edges := self._edges(inputs)):
            self._record(edges, inputs, results, options)
        if self.view:
            self._link_view(results[0], inputs[0], options)
        return results

    def _edges(self, inputs: Sequence[Any]) -> tuple[Edge, ...]:
        edges: list[Edge] = []
        for position, x in enumerate(inputs):
            if isinstance(x, Tensor) and (node := x._node if x._view is None else x._current_node()):
                starred = self.variadic and position >= len(self.inputs) - 1
                name = self.inputs[-1 if starred else position]
                if rule := self.rules.get(name):
                    edges.append(
                        (node, functools.partial(_call_at, rule, position) if starred else rule, name)
                    )
        return tuple(edges)

    def _record(
        self,
        edges: tuple[Edge, ...],
        inputs: Sequence[Any],
        results: tuple[Tensor, ...],
        options: dict[str, Any],
    ) -> None:
        out = results[0]._array
        if (dtype := out.dtype).kind != "f" and len(self.outputs) == 1 and dtype not in DIFFERENTIABLE:
            return
        saved: Saved = {}
        storages: dict[Any, Storage] = {}
        for _, _, input_name in edges:
            for name, of_shape, is_result, position in self._sources[input_name]:
                if name in saved:
                    continue
                if position is None:
                    if name == "indices":  # each is saved under its position
                        saved[name] = [i for i, x in enumerate(inputs) if x.dtype.kind in "biu"]
                        for i in saved[name]:
                            saved[i], storages[i] = keep(inputs[i]._array, inputs[i]._storage)
                    else:
                        saved[name] = options[name] if name in options else _special(name, options, edges)
                    continue
                value = results[position] if is_result else inputs[position]
                if of_shape:
                    saved[name] = getattr(value, "shape", ())
                elif not isinstance(value, Tensor):
                    saved[name] = value
                elif (storage := value._storage).exposed or value._array.dtype is not dtype:
                    saved[name], storages[name] = self._save(value, out)
                else:
                    saved[name], storages[name], storage.guarded = value._array, storage, True
        node = Node(self, edges, saved, storages, out.shape, dtype)
        node.options = options
        if len(self.outputs) == 1:
            results[0]._node = node
            return
        for position, result in enumerate(results[: len(self.outputs)]):
            if result.dtype in DIFFERENTIABLE:
                result._node = output_node(node, position, result._array)

    def _save(self, x: Tensor, out: Array) -> tuple[Array, Storage]:
        # A derivative is computed in the dtype that the value was: uint8 exponents would wrap, for one.
        if (
            self.pattern == "elementwise"
            and x._array.dtype != out.dtype
            and not self.uncast
            and (x.dtype not in COMPLEXES or out.dtype in COMPLEXES)
        ):
            return x._array.astype(out.dtype), Storage()
        return keep(x._array, x._storage)

    def view_of(self, source: Tensor, array: Array, options: dict[str, Any]) -> Tensor:
        """`apply`, for a caller that already has the view `array`, with axes, of `unwatched(source)`."""
        if (records := recording.get()) and (source._node or source._view) and source._current_node():
            return self._place((source,), options)[0]
        result, before = wrap(array, None, storage := source._storage), source._view
        if before is None or before.base._storage is not storage:
            base, previous, recorded = source, None, True
        else:
            base, previous, _, recorded = before
        recorded = recorded and (records or base._node is None)
        step = _new_tuple(Step, (previous, self, options))
        result._view = _new_tuple(View, (base, step, base._node, recorded))
        return result

    def _link_view(self, result: Tensor, source: Any, options: dict[str, Any]) -> None:
        if not isinstance(source, Tensor) or owner(result._array) is not owner(source._array):
            return
        base = source._root()
        before = None if base is source else source._view
        recorded = (recording.get() or base._node is None) and (before is None or before.recorded)
        step = Step(before and before.last_step, self, options)
        result._view, result._storage = View(base, step, base._node, recorded), source._storage
        node, array = result._node, result._array
        if node and array.size >= 1024 and self.pattern == "moves" and base._array.flags.c_contiguous:
            writable = array.flags.writeable if type(array) is ndarray else 0 not in array.strides
            node.step = step if writable else None


def unwatched(x: Any) -> Array:
    """The NumPy array of a tensor whose ops nobody is watching, or else None."""
    if watchers.get() or not isinstance(x, Tensor):
        return None
    return array if type(array := x._array) is ndarray else None


def op(*, amp: AmpClass, **traits: Any) -> Callable[[Callable[..., Any]], Op]:
    """Make an `Op` of a forward function."""
    return lambda forward: Op(forward, amp=amp, **traits)


def _special(name: str, options: dict[str, Any], edges: tuple[Edge, ...]) -> Any:
    if name == "tracked":
        return frozenset([input_name for _, _, input_name in edges])
    return options if name == "options" else None


def _is_scalar(x: Any) -> bool:
    return isinstance(x, Tensor) and x._storage.scalar


def _with_indices(rule: Rule) -> Rule:
    return lambda g, saved: rule(g, {**saved, "indices": [saved[i] for i in saved["indices"]]})


def _call_at(rule: Rule, position: int, g: Any, saved: Saved) -> Any:
    return rule(g, {**saved, "position": position})


def explained(error: Exception) -> Exception:
    """Mark an op's error as one that names the function that the user called, so `explain` adds nothing."""
    vars(error)["explained"] = True
    return error


def explain(error: Exception, name: str, operands: Sequence[Any]) -> Exception:
    """`error`, in its own type, with the op and what it received."""
    message = str(error).strip()
    if message.startswith(f"{name}:") or hasattr(error, "explained"):
        return error
    received = ", ".join(map(describe, operands[:4])) + (", ..." if len(operands) > 4 else "")
    if type(error) not in (ValueError, TypeError, IndexError):
        error.add_note(f"in {name}({received})")
        return error
    if "could not be broadcast" in message:
        message = (
            "shapes must broadcast: counting from the last axis, sizes are equal or one of them is 1. "
            f"Got {' and '.join(str(getattr(x, 'shape', ())) for x in operands)}; "
            "reshape an operand, or add an axis with x[..., None]"
        )
        return type(error)(f"{name}: {message}").with_traceback(error.__traceback__)
    return type(error)(f"{name}: {message}" + (received and f" (got {received})")).with_traceback(
        error.__traceback__
    )
