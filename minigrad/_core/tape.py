"""The tape: nodes that point at the nodes of their inputs.

Tensors own nodes and nodes own raw arrays, never tensors. So there are no cycles, and a graph is freed
when its last tensor is.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple, NoReturn, TypeAlias

from minigrad._base.dtypes import Array, DType, Shape
from minigrad._core.copy_on_write import protect
from minigrad._core.storage import Storage, tick

Saved: TypeAlias = dict[Any, Any]
# Takes the output's gradient and the saved values, and gives one input's gradient.
Rule: TypeAlias = Callable[[Any, Saved], Any]
# An input's node, its rule and its name.
Edge: TypeAlias = tuple["Node", Rule, Any]
# How an op relates outputs to inputs: one computed from each position, values only moved about, each row
# along `axis` computed by itself, the first input's rows times a matrix, or none of these.
Pattern: TypeAlias = Literal["elementwise", "moves", "rows", "product"] | None
# One call of a module: a weak reference to it, its class, and the call that it is inside. Nodes keep theirs,
# so it lasts as long as the tape does. A plain tuple, since every call of a module makes one.
ModuleCall: TypeAlias = "tuple[weakref.ref[Any], type, ModuleCall | None]"

module_call: ContextVar[ModuleCall | None] = ContextVar("minigrad.module_call", default=None)
_current_call = module_call.get
time_of = operator.attrgetter("time")


class Operation:
    """What the engine needs to know of whatever made a node."""

    pattern: Pattern = None
    # Whether the result shares the memory of the one input.
    view = False
    # The names under which results are saved.
    outputs: tuple[Any, ...] = ("out",)
    # An `Op`'s rules for forward mode, each with what it reads; and the inputs that it is linear in.
    tangent_rules: Mapping[str | None, tuple[Callable[..., Any], tuple[Any, ...]]] = {}
    linear_in: tuple[str, ...] = ()
    # Whether it is elementwise, and in some ranges its rule gives zero whatever the gradient.
    has_flats = False
    # The results that exist only to get a gradient wherever another result is read.
    markers: tuple[str, ...] = ()
    # Whether `gradients` runs first, leaving the edges' rules to pick from its result.
    joint = False
    # Whether its one rule reads only a few elements of the gradient, and so can take an `Outer` unexpanded.
    samples = False
    # Whether it stands for several ops, and has `send_back` in place of rules on its edges.
    composite = False
    # Whether the gradient of each of its several results comes as `Selected`, where it has a mask.
    takes_masks = False
    # Whether it has `split_in_place`. A chain of these passes one buffer along, in float32 for 16-bit nodes.
    splits = False

    def __init__(self, name: str) -> None:
        self.name = name
        # Python finds an instance's attributes faster than its class's, and a pass reads these at every node.
        self.view, self.joint, self.composite = self.view, self.joint, self.composite

    @property
    def last_name(self) -> str:
        """The name of the op that gave the result, if it stands for several."""
        return self.name

    def gradients(self, g: Any, saved: Saved) -> Any:
        raise NotImplementedError

    def pushes(self, node: Node) -> bool:
        """Whether `push` serves `node`. If not, forward mode transposes the gradient rules."""
        return type(self).push is not Operation.push

    def push(self, tangents: dict[Any, Array], saved: Saved, lead: Shape) -> Any:
        """The result's tangent, given the edges' by name. Only an op that moves values gets a `lead`."""
        raise NotImplementedError

    def takes_constants(self, node: Node) -> bool:
        """Whether a float that is not on the tape may have gone into `node`."""
        return not self.view and type(self) is not Output

    def send_back(
        self, walk: Any, node: Node, edges: tuple[Edge, ...], saved: Any, g: Any, mask: Any
    ) -> None:
        """Deposit the gradients along `edges` with `walk`."""
        raise NotImplementedError

    def unfold(self, node: Node) -> bool:
        """Put the ops that `node` stands for on the tape, for a second derivative. Say if it did."""
        return False

    def split_in_place(self, g: Array, mask: Array) -> dict[str, tuple[Array, Array]] | None:
        """Each input's gradient and mask, made by using up `g` and `mask`; or None to go by the rules."""
        return None


class Untaped(Operation):
    """Replaces the op of a node that has its tangent, and that no backward pass will go through."""


class Output(Operation):
    """Stands for one result of an op that has several."""


class Deferred(NamedTuple):
    """Stands in for saved values that will be computed again when they are needed."""

    compute: Callable[[], Saved | Deferred]


class Node:
    """One recorded op. `saved` becomes None once a backward pass has freed it.

    `storages` names the arrays in `saved`. Each has its buffer's storage, or None if it is a private copy.
    """

    __slots__ = (
        "call", "cuts", "dtype", "edges", "finished", "forms", "forward", "hooks", "line", "op", "options",
        "saved", "shape", "step", "storages", "time",
    )  # fmt: skip
    forms: list[tuple[Shape, DType] | None]  # of a hub: those of its results that have nodes
    forward: Any  # its tangents, set only under `jvp`
    options: dict[str, Any]  # of its `Op`, if that takes any
    line: Any  # where the user made it, set only under `detect_anomaly`
    step: Any  # how to take this view of its base, set only for large views of row-major memory

    def __init__(
        self,
        op: Operation,
        edges: tuple[Edge, ...],
        saved: Saved,
        storages: dict[Any, Storage],
        shape: Shape,
        dtype: DType,
    ) -> None:
        self.op = op
        self.edges = edges
        self.saved: Saved | Deferred | None = protect(saved, storages) if storages else saved
        self.storages = storages
        self.shape = shape
        self.dtype = dtype
        self.time = tick()
        self.call = _current_call()
        self.hooks: dict[int, Callable[[Any], Any]] | None = None
        self.cuts: tuple[Any, ...] = ()  # conversions of this result, or of one computed from it
        self.finished = False  # a backward pass is done with it


_LEAF = Operation("leaf")
_OUTPUT, _MASKED_OUTPUT = Output("output"), Output("output")
_MASKED_OUTPUT.pattern = "moves"
UNKNOWN = Operation("unknown")


class Leaf(Node):
    """Where gradients stop. The link is weak, since the tensor owns this node and may own its own graph."""

    __slots__ = ("storage", "tensor")

    def __init__(self, tensor: Any) -> None:
        super().__init__(_LEAF, (), {}, {}, tensor.shape, tensor.dtype)
        self.tensor = weakref.ref(tensor)
        self.storage: Storage = tensor._storage


def pick(position: int) -> Rule:
    """The rule for one input of an op that works out all its gradients together."""
    return lambda gradients, saved: gradients[position]


class Part(NamedTuple):
    """The gradient of one of an op's several results."""

    position: int
    values: Array
    mask: Array = None


def output_node(hub: Node, position: int, array: Array) -> Node:
    """The node for one result of an op that has several. The op's own node, the hub, collects them."""
    if not hasattr(hub, "forms"):
        hub.forms = [None] * len(hub.op.outputs)
    hub.forms[position] = array.shape, array.dtype
    edge = (hub, lambda g, _: Part(position, g), position)
    return Node(_MASKED_OUTPUT if hub.op.takes_masks else _OUTPUT, (edge,), {}, {}, array.shape, array.dtype)


def maker(node: Node) -> Node:
    """The node of the op behind a result: its hub, if it is one of several."""
    return node.edges[0][0] if type(node.op) is Output else node


def unchanged(g: Array, saved: Saved) -> Array:
    """The rule of an edge along which values pass as they are."""
    return g


def refusal(message: str) -> Rule:
    """The rule for a dependence that the tape did not see."""

    def refuse(g: Array, saved: Saved) -> NoReturn:
        raise RuntimeError(message)

    return refuse


def dead_end(message: str, parents: Iterable[Node], array: Array) -> Node:
    """A node for a value that depends on `parents` in a way the tape did not see. Reaching it raises."""
    edges = tuple((parent, refusal(message), None) for parent in parents)
    return Node(UNKNOWN, edges, {}, {}, array.shape, array.dtype)


def history(roots: Iterable[Node], since: int = 0) -> list[Node]:
    """The nodes that `roots` depend on, newest first, which is an order that backward can follow."""
    seen = set(roots)
    nodes = list(seen)
    for node in nodes:
        for parent, _, _ in node.edges:
            if parent not in seen and parent.time >= since:
                seen.add(parent)
                nodes.append(parent)
    nodes.sort(key=time_of, reverse=True)
    return nodes
