"""Three ways to get gradients: into `.grad`, as return values, or one by one as they become final."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from minigrad import _ops
from minigrad._base.dtypes import COMPLEXES
from minigrad._base.trees import map_tree
from minigrad._core.backward import Pass, leaf_tensor
from minigrad._core.cuts import check_cuts
from minigrad._core.deferral import Deferring, stateful
from minigrad._core.modes import GradMode
from minigrad._core.operands import as_tensors
from minigrad._core.tape import Leaf, Node, Untaped
from minigrad._core.tensor import ArrayLike, Tensor, describe, metadata, wrap
from minigrad._core.watching import watchers

# Takes each leaf with its gradient as the pass finishes them, and gives the pairs to use instead.
Averaging: TypeAlias = Callable[[Iterator[tuple[Tensor, Tensor]]], Iterator[tuple[Tensor, Tensor]]]
# Set by `distributed`. It is shown each pass, and told whether the gradients include the earlier `.grad`.
averaging_for: Callable[[Pass, bool], Averaging | None] | None = None

# Threads may share parameters, and adding to `.grad` is a read followed by a write.
_grad_lock = threading.RLock()


def _renew_lock() -> None:
    global _grad_lock
    _grad_lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def _tracked(caller: str, role: str, tensors: Tensor | Iterable[Tensor]) -> list[tuple[Tensor, Node]]:
    listed = list(tensors) if not hasattr(tensors, "shape") and isinstance(tensors, Iterable) else [tensors]
    if not listed:
        raise ValueError(f"{caller}: got no {role}s")
    pairs = []
    for position, tensor in enumerate(listed):
        name = f"{role} {position}" if len(listed) > 1 else f"the {role}"
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{caller}: {name} must be a Tensor, got {type(tensor).__name__}")
        if (node := tensor._current_node()) is None:
            raise RuntimeError(
                f"{caller}: {name} ({describe(tensor)}) does not require gradients. Create the inputs with "
                "requires_grad=True, and compute outside no_grad, without detach(), and without a "
                "conversion such as numpy(), np.asarray, float, math.* or most of SciPy."
            )
        pairs.append((tensor, node))
    return pairs


def _seed(caller: str, output: Tensor, given: ArrayLike) -> Tensor:
    if given is None:
        if (array := metadata(output)).size != 1 or array.dtype in COMPLEXES:
            raise RuntimeError(
                f"{caller}: the output must be one real number (a scalar), got {describe(output)}. "
                "Reduce it, as with .sum(), or pass a gradient of the same shape."
            )
        if type(array) is not np.ndarray or watchers.get():
            return _ops.ones_like(output)
        return wrap(np.array(1, array.dtype, ndmin=array.ndim))
    _, seed = as_tensors(caller, output, given)
    if seed.shape != output.shape or (seed.dtype in COMPLEXES and output.dtype not in COMPLEXES):
        raise RuntimeError(
            f"{caller}: a gradient must be shaped like its output, and real if that is; "
            f"got {describe(seed)} for {describe(output)}"
        )
    if seed.dtype == output.dtype:
        return seed
    with GradMode(True):
        return seed.astype(output.dtype)


def _seeds(caller: str, outputs: Tensor | Iterable[Tensor], gradients: Any) -> list[tuple[Node, Tensor]]:
    if gradients is None and isinstance(outputs, Tensor) and (node := outputs._current_node()):
        return [(node, _seed(caller, outputs, None))]
    roots = _tracked(caller, "output", outputs)
    # Beside a single output, a list is its gradient, unless it holds just that gradient.
    listed = isinstance(gradients, list | tuple) and (
        not isinstance(outputs, Tensor)
        or (
            len(gradients) == 1
            and (gradients[0] is None or getattr(gradients[0], "shape", 0) == outputs.shape)
        )
    )
    if not listed:
        gradients = [None] * len(roots) if gradients is None else [gradients]
    if len(gradients) != len(roots):
        raise ValueError(f"{caller}: got {len(gradients)} gradients for {len(roots)} outputs")
    return [(node, _seed(caller, out, given)) for (out, node), given in zip(roots, gradients, strict=True)]


def _start(
    caller: str,
    outputs: Tensor | Iterable[Tensor],
    gradients: Any,
    targets: list[Node] | None,
    retain_graph: bool | None,
    create_graph: bool,
) -> Pass:
    seeds = _seeds(caller, outputs, gradients)
    retain_graph = create_graph if retain_graph is None else retain_graph
    walk = Pass(seeds, targets, retain_graph=retain_graph, create_graph=create_graph)
    losses = [node for node, _ in seeds]
    for node in (*losses, *(targets or ())):
        if type(node.op) is Untaped:
            raise RuntimeError(
                f"{caller}: jvp keeps no tape behind this {describe(node)}. Inside jvp use mg.grad, or call "
                "x.requires_grad_() on the input before computing from it."
            )
    check_cuts(caller, losses, walk.order if targets is None else (*walk.order, *targets))
    # Converting these from now on is logging. A retained graph's other results may go into another loss.
    for node in walk.order if not retain_graph else losses if targets is None and not create_graph else ():
        node.finished = True
    return walk


def backward(
    tensors: Tensor | Sequence[Tensor],
    grad_tensors: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
) -> None:
    """Add the gradients of `tensors` to `.grad` of the leaves. If it raises, no `.grad` has changed."""
    walk = _start("backward", tensors, grad_tensors, None, retain_graph, create_graph)
    if average := averaging_for and averaging_for(walk, True):
        with _grad_lock:
            for parameter, total in list(average(_with_earlier(_stream(walk)))):
                parameter._grad = total
        return
    walk.run(walk.order)
    found = [(leaf, g) for node, g in walk.results.items() if (leaf := leaf_tensor(node)) is not None]
    accumulate(found, create_graph)


@stateful
def accumulate(found: list[tuple[Tensor, Tensor]], create_graph: bool) -> None:
    """Add each gradient, whose buffer nothing else holds, to `.grad` of its leaf."""
    with _grad_lock:
        for leaf, gradient in found:
            leaf._grad = gradient if leaf._grad is None else _add(gradient, leaf._grad, create_graph)


def _backward_method(
    self: Tensor, gradient: ArrayLike = None, retain_graph: bool | None = None, create_graph: bool = False
) -> None:
    """Add this tensor's gradient to `.grad` of every leaf it depends on.

    `gradient` weights the elements, and is needed unless there is just one. Saved values are freed
    unless `retain_graph`. With `create_graph` the gradients can be differentiated again.
    """
    backward(self, gradient, retain_graph, create_graph)


_backward_method.__name__, _backward_method.__qualname__ = "backward", "Tensor.backward"
Tensor.backward = _backward_method


def _with_earlier(grads: Iterator[tuple[Tensor, Tensor]]) -> Iterator[tuple[Tensor, Tensor]]:
    for leaf, gradient in grads:
        yield leaf, gradient if leaf._grad is None else _add(gradient, leaf._grad, False)


def _add(new: Tensor, old: Tensor, create_graph: bool) -> Tensor:
    """The sum goes into the new buffer, so that a `.grad` read earlier keeps its values."""
    if not create_graph and not watchers.get() and type(new._array) is type(old._array) is np.ndarray:
        np.add(new._array, old._array, out=new._array)
        return new
    with GradMode(create_graph):
        if new.stype != old.stype:
            return new.tostype("dense") + old.tostype("dense")
        if create_graph:
            return new + old
        new += old
        return new


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Iterable[Tensor],
    grad_outputs: Any = None,
    create_graph: bool = False,
    *,
    retain_graph: bool | None = None,
    allow_unused: bool = False,
) -> tuple[Any, ...]:
    """The gradients of `outputs` with respect to each of `inputs`, leaving `.grad` alone.

    Only the part of the tape between them runs. An input that the outputs do not depend on raises, or gives
    None with `allow_unused`.
    """
    if create_graph and retain_graph in (None, True) and (found := watchers.get()):
        operands = _one_output(outputs, grad_outputs, inputs) if isinstance(found[0], Deferring) else None
        if operands and (waiting := found[0].on_gradient(operands, bool(allow_unused))):  # type: ignore[attr-defined]
            return waiting  # type: ignore[no-any-return]
    targets = [node for _, node in _tracked("grad", "input", inputs)]
    walk = _start("grad", outputs, grad_outputs, targets, retain_graph, create_graph)
    reached = set(walk.order)
    for position, node in enumerate(targets):
        if node not in reached and not allow_unused:
            raise RuntimeError(
                f"grad: the outputs do not depend on input {position} ({describe(node)}). "
                "Pass allow_unused=True to get None for it."
            )
    walk.run(walk.order)
    gradients: list[Tensor | None] = []
    given: set[Node] = set()
    with GradMode(create_graph):
        for node in targets:
            gradient = walk.results.get(node)
            gradients.append(gradient.copy() if gradient is not None and node in given else gradient)
            given.add(node)
    return tuple(gradients)


def _one_output(outputs: Any, seeds: Any, inputs: Any) -> list[Any] | None:
    """The output, its gradient or None, and the inputs, if there is one output and it is waiting."""
    y, seed, xs = (list(x) if isinstance(x, list | tuple) else [x] for x in (outputs, seeds, inputs))
    if len(y) != 1 or len(seed) != 1 or not xs or not all(isinstance(x, Tensor) for x in (*y, *xs)):
        return None
    fits = seed[0] is None or (isinstance(seed[0], Tensor) and seed[0].shape == y[0].shape)
    return [*y, *seed, *xs] if fits and y[0]._waiting else None


def stream_grads(loss: Tensor, gradient: ArrayLike = None) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield `(parameter, gradient)` for each leaf as soon as its gradient is final, freeing the tape.

    `.grad` is left alone. A parameter is yielded only once nothing left on the tape reads its memory, so
    updating it inside the loop, under `no_grad`, is safe.
    """
    if gradient is not None:  # the loop gives the user time to change it
        with GradMode(False):
            gradient = map_tree(lambda x: x.copy() if hasattr(x, "shape") else x, gradient)
    walk = _start("stream_grads", loss, gradient, None, False, False)
    average = averaging_for and averaging_for(walk, False)
    return average(_stream(walk)) if average else _stream(walk)


def finishing_order(walk: Pass) -> dict[Leaf, int]:
    """The leaves, earliest first, with how many of the other nodes have to run before each is done with."""
    steps = [node for node in walk.order if not isinstance(node, Leaf)]
    leaves = [node for node in walk.order if isinstance(node, Leaf)]
    steps_needed: dict[object, int] = {}  # for each leaf and each buffer, up to its last use
    for count, node in enumerate(steps, 1):
        for used in (*(parent for parent, _, _ in node.edges), *node.storages.values()):
            steps_needed[used] = count
    ready = {leaf: max(steps_needed.get(leaf, 0), steps_needed.get(leaf.storage, 0)) for leaf in leaves}
    return {leaf: ready[leaf] for leaf in sorted(leaves, key=ready.__getitem__)}


def _stream(walk: Pass) -> Iterator[tuple[Tensor, Tensor]]:
    steps, done = [node for node in walk.order if not isinstance(node, Leaf)], 0
    for leaf, needed in finishing_order(walk).items():
        walk.run([*steps[done:needed], leaf])
        done = needed
        if leaf in walk.results and (parameter := leaf_tensor(leaf)) is not None:
            yield parameter, walk.results.pop(leaf)
