"""The backward pass: walking the tape from the outputs, newest node first.

Inside a pass, complex gradients are the conjugates of what users see. That spares every holomorphic rule
a conjugate, and leaves just the seeds and the results to convert.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, Literal

import numpy as np
from numpy import ndarray  # looked up once: NumPy has a module __getattr__, which is slow

from minigrad._base.casting import cast
from minigrad._base.channels_last import elementwise
from minigrad._base.devices import CPU, activate, device_of, is_gpu_array
from minigrad._base.dispatch import one_step
from minigrad._base.dtypes import COMPLEXES, DIFFERENTIABLE, Array, accumulator
from minigrad._base.interrupts import setting
from minigrad._base.large_arrays import LARGE, copy
from minigrad._base.sparse_formats import RowSparse
from minigrad._core.accumulate import Bundle, Outer, Scattered, Selected, Sum, select
from minigrad._core.deferral import undeferred
from minigrad._core.gpu_gradients import copy_leaf_gradients, needs_copy, run_elementwise_rule
from minigrad._core.hooks import Retainer
from minigrad._core.magnitudes import is_magnitude, same_slopes, undefined_slope
from minigrad._core.modes import GradMode, call_in_mode
from minigrad._core.operands import as_tensor, common_device
from minigrad._core.overflow import COMPOSITE, guard_overflows, splitting_guards
from minigrad._core.rules import known_all, likely_all, run_as_one_step
from minigrad._core.storage import owner
from minigrad._core.tape import (
    Deferred,
    Edge,
    Leaf,
    Node,
    Operation,
    Part,
    Rule,
    Saved,
    history,
    output_node,
    unchanged,
)
from minigrad._core.tensor import Step, Tensor, describe, metadata, wrap, wrap_result
from minigrad._core.watching import is_traced, watched, watchers


def conjugate(g: Array) -> Array:
    """Convert a gradient between the pass's convention and the user's."""
    if g.dtype not in COMPLEXES:
        return g
    return g.with_values(np.conjugate(g.values)) if isinstance(g, RowSparse) else np.conjugate(g)


# Stands for a gradient that its one rule has used up, so that a view of it counts as fresh memory.
_SPENT = np.empty(0)
# Copying a gradient with fewer elements than this is quicker than tracking who owns it.
_SMALL = 16384
_ON_HOST = frozenset({ndarray, np.float32, np.float64})
_AT_TIP = Operation("magnitude")


class Pass:
    """One backward pass. `run` takes `order`, whole or in stretches, and fills `results`.

    Gradients and masks are raw arrays, or Tensors under `create_graph` or a tracer; the same rules serve
    both. With no `targets`, every leaf is one. A seed of None is left for the caller to `_deposit`.
    """

    # The `curvature` that a magnitude's rule gets. A "tracked" one is on the tape even in a replayed trace.
    curvature: Literal["usual", "tracked"] | None = "usual"

    def __init__(
        self,
        seeds: Sequence[tuple[Node, Tensor | None]],
        targets: Collection[Node] | None,
        *,
        retain_graph: bool,
        create_graph: bool,
    ) -> None:
        self.retain_graph, self.create_graph = retain_graph, create_graph
        self.watched = bool(watchers.get())
        self.traced = self.watched and is_traced()
        self.on_tensors = create_graph or self.traced
        self.results: dict[Node, Tensor] = {}
        self.pending: dict[Node, Any] = {}
        self.targets = set(targets or ())
        self._find_order(seeds, targets is None)
        composites = self.order if create_graph else splitting_guards(self.order) if COMPOSITE else ()
        if composites and sum(node.op.unfold(node) for node in composites if node.op.composite):
            self._find_order(seeds, targets is None)
        guard_overflows(self.order)
        for node, seed in seeds:
            if seed is None:
                continue
            g = seed if self.on_tensors else seed._array
            if type(g) is ndarray and g.dtype.kind == "f" and node.edges and node not in self.pending:
                self.pending[node] = g
            else:
                with GradMode(create_graph), activate(seed.device):
                    self._deposit(node, conjugate(g))

    def _find_order(self, seeds: Sequence[tuple[Node, Tensor | None]], everything: bool) -> None:
        since = min([target.time for target in self.targets]) if self.targets else 0
        self.order = history([node for node, _ in seeds], since)
        self.needed = None if everything else self._leading_to_targets()
        if self.needed is not None:
            self.order = [node for node in self.order if node in self.needed]

    def _leading_to_targets(self) -> set[Node]:
        needed = set(self.targets)
        for node in reversed(self.order):
            for parent, _, _ in node.edges:
                if parent in needed:
                    needed.add(node)
                    break
        return needed

    def run(self, nodes: Iterable[Node]) -> None:
        if self.watched and not self.traced:
            return undeferred(call_in_mode, self.create_graph, self._visit_all, nodes)
        if not self.traced:
            return call_in_mode(self.create_graph, self._visit_all, nodes)
        with setting(one_step, None if self.create_graph else run_as_one_step):
            return call_in_mode(self.create_graph, self._visit_all, nodes)

    # Slopes at elements that were not selected may be infinite or NaN, and are discarded.
    @np.errstate(all="ignore")
    def _visit_all(self, nodes: Iterable[Node]) -> None:
        visit, pending = watched("on_rule", Pass._visit), self.pending
        for node in nodes:
            g = pending.pop(node, None)
            if type(g) in _ON_HOST:
                visit(self, node, g, None, False)
            elif g is not None:
                self._finish_and_visit(visit, node, g)

    def _finish_and_visit(self, visit: Callable[..., None], node: Node, g: Any) -> None:
        if type(g) is Sum:
            with activate(g.device):
                if g.device is not CPU and needs_copy(node, g):
                    others = [total for other, total in self.pending.items() if needs_copy(other, total)]
                    copy_leaf_gradients([g, *others], g.device)
                total, mask = g.finish()
                visit(self, node, total, mask, g.owned)
        elif type(g) is Bundle:
            with activate(device_of(metadata(next(part for part in g.parts if part is not None)))):
                visit(self, node, g.finish(), None, False)
        else:
            with activate(device_of(g)):
                visit(self, node, g, None, False)

    def _visit(self, node: Node, g: Any, mask: Array, owned: bool) -> None:
        op, edges, pending = node.op, node.edges, self.pending
        if node.hooks:
            g, owned = self._run_hooks(node, g), False
            mask = None if mask is None else mask | (g != 0)
        if not edges or (self.targets and node in self.targets):
            self.results[node] = self._export(cast(g, node.dtype) if op.splits else g, owned and not edges)
        if self.needed is not None:
            edges = self._needed_of(edges)
        if not edges:
            return
        if not isinstance(saved := node.saved, dict):
            saved = recover(node)
        if self.on_tensors:
            saved = lift(node, saved, self.create_graph)
            if "curvature" in saved and self.create_graph and self.curvature:
                saved["curvature"] = functools.partial(_curvature, node, self.curvature == "tracked")
            mask = mask if mask is None or isinstance(mask, Tensor) else wrap_result(mask)
        elif owned and node.shape and (parts := op.split_in_place(g, mask)):
            self._hand_over(edges, parts)
            return
        if op.composite:
            op.send_back(self, node, edges, saved, g, mask)
            return
        if mask is not None and op.pattern == "product":
            saved, mask = _drop_unselected_rows(op, saved, mask)
        incoming = _SPENT if owned and op.view else g
        if joint := op.joint:
            g = op.gradients(g, saved)
        by_element = type(g) is not ndarray and op.pattern == "elementwise" and is_gpu_array(g)
        for parent, rule, name in edges:
            grad = run_elementwise_rule(rule, g, saved) if by_element else rule(g, saved)
            if mask is not None:
                if op.pattern == "product":
                    self._deposit(parent, grad, mask if name == op.inputs[0] else None, incoming)  # type: ignore[attr-defined]
                elif type(grad) is Part:
                    self._deposit(parent, grad._replace(mask=mask))
                else:
                    self._deposit(parent, *carry_mask(op, rule, saved, grad, mask))
                continue
            # A gradient that needs no cast, no sum over a broadcast and no owner waits as a bare array.
            on_host = type(grad) in _ON_HOST
            if not on_host and type(grad) is Selected and parent.op.pattern is None:  # the mask ends here
                grad, on_host = grad.values, type(grad.values) is ndarray
            if (on_host or is_gpu_array(grad)) and grad.dtype is parent.dtype and grad.shape == parent.shape:
                if (total := pending.get(parent)) is None:
                    # Behind a view and at a leaf, knowing who owns a large gradient can spare a copy.
                    if (parent.edges and not parent.op.view) or _needs_no_owner(parent, grad):
                        pending[parent] = grad
                        continue
                elif type(total) in _ON_HOST and grad.size < _SMALL and grad.itemsize > 2:
                    pending[parent] = total + grad
                    continue
            if grad is not None:
                self._deposit(parent, grad, None, None if joint and _is_shared(grad, g) else incoming)
        if (node.storages or joint) and not self.retain_graph:
            node.saved, node.storages = None, {}

    def _needed_of(self, edges: tuple[Edge, ...]) -> tuple[Edge, ...]:
        return tuple([edge for edge in edges if edge[0] in self.needed])  # type: ignore[operator]

    def _hand_over(self, edges: tuple[Edge, ...], parts: dict[str, tuple[Array, Array]]) -> None:
        for parent, _, name in edges:
            grad, mask = parts[name]
            if (
                parent in self.pending
                or grad.shape != parent.shape
                or grad.dtype not in (parent.dtype, accumulator(parent.dtype))
                or not grad.shape
            ):
                self._deposit(parent, grad, mask)
            else:
                total = self.pending[parent] = Sum(parent)
                total.device = device_of(grad)
                total.adopt(grad, mask)

    def _deposit(self, node: Node, grad: Any, mask: Array = None, made_from: Array = None) -> None:
        """Add to `node`'s gradient. A rule's result is fresh unless it shares memory with `made_from`."""
        if isinstance(grad, Outer):
            with activate(device_of(metadata(grad.left))):
                if node.op.samples and not node.hooks and node not in self.targets:
                    node, grad = node.edges[0][0], node.edges[0][1](grad, recover(node))
                else:
                    grad = grad.expand()
        view = None
        if node.op.view and isinstance(grad, Scattered) and not self.on_tensors:
            node, view = self._behind_views(node)
        total = self.pending.get(node)
        if isinstance(grad, Part):
            self.pending.setdefault(node, Bundle(node)).add(grad)
            return
        if type(total) is not Sum:
            earlier, total = total, Sum(node)
            self.pending[node] = total
            if earlier is not None:
                total.add(earlier)
        if type(grad) is ndarray:
            total.add(grad, mask, total.total is None and _is_fresh(grad, made_from))
            return
        if isinstance(grad, Scattered) and isinstance(grad.values, Selected):
            grad, mask = Scattered(grad.values.values, grad.key), grad.values.mask
        total.device = device_of(metadata(grad.values if isinstance(grad, Selected | Scattered) else grad))
        with activate(total.device):
            if isinstance(grad, Scattered):
                total.scatter(grad, mask, view)
            elif isinstance(grad, RowSparse):
                total.add_rows(grad)
            elif isinstance(grad, Selected):
                total.add(grad.values, grad.mask, _is_fresh(grad.values, made_from))
            else:
                total.add(grad, mask, _is_fresh(grad, made_from))

    def _behind_views(self, node: Node) -> tuple[Node, Step | None]:
        """The base of a large view and the way from it, so that a loop over `y[0][i]` stays linear."""
        base = node
        for _ in range(8):  # following a long chain for every piece would be quadratic in its turn
            if (step := getattr(base, "step", None)) is None or base.hooks or base in self.targets:
                break
            base = base.edges[0][0]
            if step.previous is None:
                return base, node.step
        return node, None

    def _export(self, g: Array, owned: bool) -> Tensor:
        """`g` as users see it, in a buffer of its own."""
        if type(g) is ndarray and g.dtype.kind != "c":
            return wrap(g if owned else g.copy() if g.size < _SMALL else copy(g))
        g = conjugate(g)
        if isinstance(g, np.generic):
            return wrap(np.asarray(g))
        if not owned:
            g = elementwise(lambda images: images.copy(), g) if is_gpu_array(g) else g.copy()
        return g if isinstance(g, Tensor) else wrap(g)

    def _run_hooks(self, node: Node, g: Array) -> Array:
        grad = self._export(cast(g, node.dtype), owned=False)
        # A retained gradient is the one that the other hooks have had their say on.
        for hook in sorted((node.hooks or {}).values(), key=lambda hook: isinstance(hook, Retainer)):
            if (returned := hook(grad)) is not None:
                device = common_device("a gradient hook", (grad, returned))
                stays_sparse = grad.stype == getattr(returned, "stype", None)
                grad = returned if stays_sparse else as_tensor(returned, "a gradient hook", device)
                if grad.shape != node.shape:
                    raise RuntimeError(
                        f"a gradient hook must return None or shape {node.shape}, got {grad.shape}"
                    )
        return cast(conjugate(grad if self.on_tensors else grad._array), node.dtype)


def _needs_no_owner(node: Node, grad: Array) -> bool:
    most = LARGE if node.edges else _SMALL if type(node) is Leaf else 0
    return type(grad) in _ON_HOST and grad.size < most


def _is_shared(grad: Any, gradients: Sequence[Any]) -> bool:
    """Whether another of a joint rule's results uses the same memory."""
    memory = id(owner(metadata(grad)))
    return [id(owner(metadata(other))) for other in gradients].count(memory) > 1


def _is_fresh(grad: Array, made_from: Array) -> bool:
    if made_from is None or isinstance(made_from, tuple):
        return False
    array = metadata(grad)
    if isinstance(array, np.ndarray) and not array.flags.writeable:
        return False
    # A broadcast of fresh memory is no place to add, and CuPy does not mark it read-only.
    return owner(array) is not owner(metadata(made_from)) and 0 not in array.strides


def carry_mask(op: Operation, rule: Rule, saved: Saved, grad: Any, mask: Array) -> tuple[Any, Array]:
    """An input's gradient and mask, given the mask of the elements selected from the output."""
    if op.pattern == "elementwise":
        if isinstance(grad, Selected):
            grad, mask = grad.values, mask & grad.mask
        # A rule that reads nothing has a constant slope, which keeps zeros at zero.
        return select(mask, grad) if saved else (grad, mask)
    if op.pattern == "rows":
        return _carry_rows(saved, grad, mask)
    moved = rule(mask, saved)
    moved = moved.values if isinstance(moved, Selected | Scattered) else moved
    return grad.values if isinstance(grad, Selected) else grad, moved


def _carry_rows(saved: Saved, grad: Any, mask: Array) -> tuple[Any, Array]:
    """A row, along the op's `axis` or else the last, is selected if any of its results is."""
    grad, own = (grad.values, grad.mask) if isinstance(grad, Selected) else (grad, None)
    axis = saved.get("axis", grad.ndim - 1)
    axes = axis if isinstance(axis, tuple) else (axis,)
    if mask.shape == grad.shape:
        mask = mask.any(axes, keepdims=True)
    else:
        mask = mask.reshape([1 if i in axes else n for i, n in enumerate(grad.shape)])
    if known_all(mask):
        return grad, own
    mask = likely_all(mask) if own is None else likely_all(mask) & own
    # The rule of a sum reads only a shape, and keeps zeros at zero.
    return (grad, mask) if "a_shape" in saved else select(mask, grad)


def _drop_unselected_rows(op: Any, saved: Saved, mask: Array) -> tuple[Saved, Array]:
    """Zero the rows of a product's first input that no selected result used, and give the others' mask."""

    def is_vector(name: str) -> bool:
        return len(saved[name].shape if name in saved else saved.get(f"{name}_shape", ())) == 1

    first, second = op.inputs[:2]
    rows = mask[..., None] if is_vector(second) else mask.any(-1, keepdims=True)
    if is_vector(first) or known_all(rows):
        return saved, None
    rows = likely_all(rows)
    return ({**saved, first: select(rows, saved[first]).values} if first in saved else saved), rows


def recover(node: Node) -> Saved:
    while isinstance(node.saved, Deferred):
        node.saved = node.saved.compute()
    if node.saved is None:
        raise RuntimeError(
            f"backward: the values that {node.op.name} saved were freed by an earlier backward pass. "
            "Pass retain_graph=True to that pass, or detach() what you carry from one step to the next."
        )
    return node.saved


def lift(node: Node, saved: Saved, create_graph: bool) -> Saved:
    """The saved arrays as Tensors. Under `create_graph` they join the tape where they came from."""
    sources = _sources(node, saved) if create_graph else {}
    lifted = {name: wrap(saved[name], sources.get(name), kept) for name, kept in node.storages.items()}
    for watcher in watchers.get():
        watcher.on_saved(node, lifted)
    return saved | lifted


def _sources(node: Node, saved: Saved) -> dict[Any, Node]:
    """The node that each saved array came from."""
    sources: dict[Any, Node] = {name: parent for parent, _, name in node.edges}
    outputs = node.op.outputs
    for position, name in enumerate(outputs):
        if name in node.storages and saved[name].dtype in DIFFERENTIABLE:
            sources[name] = node if len(outputs) == 1 else output_node(node, position, saved[name])
    return sources


def _curvature(node: Node, tracked: bool, g: Tensor, tips: Tensor, direction: Tensor) -> Tensor | None:
    """What to add to a magnitude's gradient at its `tips`, where `g` and `direction` are 0; None for zero.

    `g` may depend on other magnitudes that are at their own tips. One with the same slopes counts as this
    one, as in `norm(x) * norm(x)`. With any other there may be no second derivative, so that is NaN.
    """
    if (source := g._current_node()) is None:
        return None
    found = [x for x in history([source]) if x is not node and is_magnitude(x)]
    twins = [x for x in found if same_slopes(x, node, is_traced())]
    limit = _limit({node: None, **{x: _at_tip(x) for x in twins}}, tracked, g)
    term = None if limit is None else limit.reshape(tips.shape) * direction
    if others := [x for x in found if x not in twins]:
        with GradMode(False):
            seed = tips.reshape(g.shape).astype(g.dtype)
            slopes = _derivatives(source, seed, others, create_graph=False)
            kinks: list[Any] = [((abs(slope) > 0) & _at_tip(x)).any() for x, slope in slopes.items()]
        if kinks and not known_all(~(unknown := functools.reduce(np.logical_or, kinks)), wait=True):
            lost = undefined_slope.apply(direction, unknown)
            term = lost if term is None else term + lost
    return term


def _at_tip(node: Node) -> Tensor:
    saved = lift(node, recover(node), False)
    with GradMode(False):
        size = saved.get("out", saved.get("x"))
        size = node.op(saved["a"], **node.options) if size is None else size  # type: ignore[operator]
        return size == 0  # type: ignore[no-any-return]


def _limit(nodes: dict[Node, Tensor | None], tracked: bool, g: Tensor) -> Tensor | None:
    """The limit of `g / r` at 0, where `r` is the result of each of `nodes` where its flags say so.

    For `g = a * r + b * r**3` that is `g' - g''' * r**2 / 3`. The second term matters from the fourth
    derivative on. Only the first of nested passes adds it, since each would multiply the tape by a hundred.
    """
    node = next(iter(nodes))
    if not known_all(np.ones_like(g, bool), wait=True):  # a replayed trace would pay for it at every point
        return _derivative(g, nodes, create_graph=tracked)
    if (first := _derivative(g, nodes)) is None or (source := first._current_node()) is None:
        return first
    corrects = all(x.op is not _AT_TIP for x in history([source], min(x.time for x in nodes)))
    try:
        if (second := _derivative(first, nodes, corrects)) is None:
            return first
        third = _derivative(second, nodes)
    except RuntimeError:  # a `Function` has no derivative of this order
        return first.detach()
    limit, finite = first, np.isfinite(second)
    if third is not None:
        r: Any = np.zeros_like(g).copy()  # a step, to a tracer
        r._node = Node(_AT_TIP, ((node, unchanged, "x"),), {}, {}, node.shape, node.dtype)
        limit = first - select(np.isfinite(third) & (third != 0), third).values / 3 * r**2
        finite = finite & np.isfinite(third)
    return np.where(finite, limit, first.detach())  # type: ignore[return-value]


def _derivative(y: Tensor, nodes: dict[Node, Tensor | None], create_graph: bool = True) -> Tensor | None:
    if (source := y._current_node()) is None:
        return None
    with GradMode(False):
        ones = np.ones_like(y)
    found = _derivatives(source, ones, nodes, create_graph)  # type: ignore[arg-type]
    terms = [x if (flags := nodes[node]) is None else select(flags, x).values for node, x in found.items()]
    return functools.reduce(np.add, terms) if terms else None


def _derivatives(
    source: Node, seed: Tensor, nodes: Collection[Node], create_graph: bool
) -> dict[Node, Tensor]:
    walk = Pass([(source, seed)], nodes, retain_graph=True, create_graph=create_graph)
    walk.curvature = None  # or a chain of n magnitudes would take 2**n passes
    walk.run(walk.order)
    return {node: walk.results[node] for node in nodes if node in walk.results}


def leaf_tensor(node: Node) -> Tensor | None:
    """The tensor that a leaf's gradient belongs to, if it is alive and still wants one."""
    tensor: Tensor | None = node.tensor() if isinstance(node, Leaf) else None
    if tensor is None or not isinstance(tensor._node, Leaf):
        return None
    if tensor._node is not node:
        raise RuntimeError(
            f"backward: a leaf was {describe(node)} in the forward pass, and has since become "
            f"{describe(tensor)} on {tensor.device}. Convert or move a model before the forward pass."
        )
    return tensor
