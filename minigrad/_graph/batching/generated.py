"""The `Function` of whole batches for one with `generate_vmap_rule`: each of its methods, mapped."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from minigrad._base.devices import is_array
from minigrad._base.trees import map_tree
from minigrad._core.tensor import Tensor
from minigrad._graph.batching.call import Call
from minigrad.autograd._function import Context, Function


def has_axes(x: Any) -> bool:
    return isinstance(x, Tensor) or is_array(x)


def _mapped(function: Callable[..., Any], *args: Any) -> Any:
    return Call.mapper(function, map_tree(lambda x: 0 if has_axes(x) else None, args))(*args)


def _as_tuple(returned: Any) -> tuple[Any, ...]:
    return tuple(returned) if isinstance(returned, tuple | list) else (returned,)


def for_batches(function: type[Function]) -> type[Function]:
    """Every array that the new `Function` takes or gives has the batch as its first axis."""

    class Place(int):
        """Stands in an example's context for a tensor in `ctx.kept`. Nested calls each have their own."""

    def context(ctx: Any, kept: Sequence[Tensor]) -> Context:
        """The context that `forward` left for one example."""
        example = Context(())
        vars(example).update(map_tree(lambda x: kept[x] if isinstance(x, Place) else x, ctx.example))
        return example

    def forward(ctx: Any, *args: Any, **options: Any) -> Any:
        places: dict[int, int] = {}  # in `kept`, for each position among the arguments, results and the rest

        def one(*given: Any) -> Any:
            example = Context(ctx.needs_input_grad)
            returned = function.forward(example, *given, **options)
            known = [*given, *_as_tuple(returned)]
            count = len(known)

            def note(x: Any) -> Any:
                if not isinstance(x, Tensor):
                    return x
                if (position := next((i for i, y in enumerate(known) if y is x), len(known))) == len(known):
                    known.append(x)
                return Place(places.setdefault(position, len(places)))

            ctx.example = map_tree(note, vars(example))
            return returned, known[count:]

        returned, others = _mapped(one, *args)
        # Saving the arguments and results themselves is what gives the second order.
        known = [*args, *_as_tuple(returned), *others]
        ctx.kept = [known[position] for position in places]
        ctx.ranks = [x.ndim - 1 if has_axes(x) else 0 for x in args]
        return returned

    def backward(ctx: Any, *gradients: Any) -> Any:
        def one(kept: Sequence[Tensor], *given: Tensor) -> Any:
            found = list(_as_tuple(function.backward(context(ctx, kept), *given)))
            for i, (g, rank) in enumerate(zip(found, ctx.ranks, strict=False)):
                if has_axes(g) and g.ndim > rank:  # a broadcast's axes would come between it and the batch
                    found[i] = g.sum(tuple(range(g.ndim - rank)))
            return found

        return _mapped(one, ctx.kept, *gradients)

    def jvp(ctx: Any, *tangents: Any) -> Any:
        def one(kept: Sequence[Tensor], *given: Any) -> Any:
            example = context(ctx, kept)
            example.saved_tensors = getattr(example, "_for_jvp", example.saved_tensors)
            return function.jvp(example, *given)

        return _mapped(one, ctx.kept, *tangents)

    methods = {f.__name__: staticmethod(f) for f in (forward, backward, jvp) if hasattr(function, f.__name__)}
    return type(function.__name__, (Function,), {**methods, "generate_vmap_rule": True})
