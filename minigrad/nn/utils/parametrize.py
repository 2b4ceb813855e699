"""Computing a module's parameter from others, whenever it is read."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, TypeVar

from minigrad._core.modes import GradMode
from minigrad._core.tensor import Tensor
from minigrad.nn._module.containers import ModuleDict, ModuleList
from minigrad.nn._module.module import Module
from minigrad.nn._module.parameter import Parameter
from minigrad.nn.utils._norms import parameter_of

__all__ = ["ParametrizationList", "is_parametrized", "register_parametrization", "remove_parametrizations"]

_Layer = TypeVar("_Layer", bound=Module)


def _inverse(step: Module, value: Any) -> Any:
    with GradMode(False):
        return step.right_inverse(value) if hasattr(step, "right_inverse") else value


class ParametrizationList(ModuleList):
    """The modules that compute one tensor, and what they start from: `original`, or `original0` and so on."""

    def __init__(self, first: Module, original: Parameter) -> None:
        super().__init__([first])
        start = _inverse(first, original)
        if isinstance(start, Tensor):
            self._original_names = ["original"]
            if start is not original:
                original.data = start  # the same object, for an optimizer that already has it
            self.original = original
        else:
            self._original_names = [f"original{i}" for i in range(len(start))]
            for name, part in zip(self._original_names, start, strict=True):
                setattr(self, name, Parameter(part.detach(), original.requires_grad))

    def _originals(self) -> list[Tensor]:
        return [getattr(self, name) for name in self._original_names]

    def right_inverse(self, value: Any) -> None:
        """Set the originals so that they give `value`."""
        for step in reversed(list(self)):
            if not hasattr(step, "right_inverse"):
                raise RuntimeError(
                    f"{type(step).__name__} needs a right_inverse method, to be assigned through"
                )
            value = _inverse(step, value)
        with GradMode(False):
            for original, part in zip(
                self._originals(), value if isinstance(value, Sequence) else [value], strict=True
            ):
                original[...] = part

    def forward(self) -> Tensor:
        values = self._originals()
        for step in self:
            values = [step(*values)]
        return values[0]


def _blank(base: Any, names: tuple[str, ...]) -> Module:
    return object.__new__(_class_with(base, names))


@functools.cache
def _class_with(base: type[Module], names: tuple[str, ...]) -> type[Module]:
    """A subclass in which `names` are computed. It is pickled as the way to make it again."""

    def computed(name: str) -> property:
        return property(
            lambda self: self.parametrizations[name](),
            lambda self, value: self.parametrizations[name].right_inverse(value),
        )

    members = {
        "_unparametrized": base,
        "__reduce_ex__": lambda self, protocol: (_blank, (base, names), self.__getstate__()),
        **{name: computed(name) for name in names},
    }
    return type(f"Parametrized{base.__name__}", (base,), members) if names else base


def _update_class(module: Any) -> None:
    base = vars(type(module)).get("_unparametrized", type(module))
    module.__class__ = _class_with(base, tuple(module.parametrizations))
    if not len(module.parametrizations):
        del module.parametrizations


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether `tensor_name`, or else any tensor of `module`, is computed."""
    lists = vars(module).get("parametrizations")
    return isinstance(lists, ModuleDict) and (tensor_name is None or tensor_name in lists)


def register_parametrization(
    module: _Layer, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> _Layer:
    """Make the parameter `tensor_name` the result of `parametrization`, after any that it already has.

    A `right_inverse` method gives the values to start from. Unless `unsafe`, shape and dtype must be kept.
    """
    caller, layer = "register_parametrization", vars(module)
    parametrization.train(module.training)
    if again := is_parametrized(module, tensor_name):
        before = getattr(module, tensor_name)
    else:
        before = parameter_of(caller, module, tensor_name)
    form = before.shape, before.dtype
    steps = layer["parametrizations"][tensor_name] if again else ParametrizationList(parametrization, before)
    if not unsafe:
        after = parametrization(before) if again else steps()
        if (after.shape, after.dtype) != form:
            raise ValueError(
                f"{caller}: {tensor_name} is {form[0]} and {form[1]}, but would get {after.shape} "
                f"and {after.dtype}; pass unsafe=True if that is meant"
            )
    if again:
        steps.append(parametrization)
    else:
        delattr(module, tensor_name)
        layer.setdefault("parametrizations", ModuleDict())[tensor_name] = steps
        _update_class(module)
    return module


def remove_parametrizations(module: _Layer, tensor_name: str, leave_parametrized: bool = True) -> _Layer:
    """Make `tensor_name` a plain parameter again, with its present value or else its original's."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"remove_parametrizations: {type(module).__name__} does not compute {tensor_name!r}")
    lists = vars(module)["parametrizations"]
    parameter, *others = lists[tensor_name]._originals()
    if others and not leave_parametrized:
        raise ValueError(
            f"remove_parametrizations: {tensor_name} has several originals; leave it parametrized"
        )
    if others:
        parameter = Parameter(lists[tensor_name]().detach(), parameter.requires_grad)
    elif leave_parametrized:
        parameter.data = lists[tensor_name]().detach()
    del lists[tensor_name]
    _update_class(module)
    setattr(module, tensor_name, parameter)
    return module
