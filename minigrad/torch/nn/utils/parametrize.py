"""Computing a module's parameter from others, whenever it is read."""

from __future__ import annotations

from typing import Any

from minigrad.nn.utils import parametrize as _native
from minigrad.torch._missing import module_getattr
from minigrad.torch._tensor import Parameter
from minigrad.torch.nn._containers import ModuleDict, ModuleList
from minigrad.torch.nn._derived import derive
from minigrad.torch.nn._module import Module

__all__ = ["ParametrizationList", "is_parametrized", "register_parametrization", "remove_parametrizations"]
__getattr__ = module_getattr(__name__)

ParametrizationList = derive(_native.ParametrizationList, ModuleList)
ParametrizationList.extra_repr, ParametrizationList.__module__ = Module.extra_repr, __name__


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    lists = module._modules.get("parametrizations")
    return isinstance(lists, ModuleDict) and (tensor_name is None or tensor_name in lists)


def register_parametrization(
    module: Any, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> Any:
    caller, again = "register_parametrization", is_parametrized(module, tensor_name)
    if not again and module._parameters.get(tensor_name) is None:
        raise ValueError(f"{caller}: {type(module).__name__} has no parameter {tensor_name!r}")
    before = getattr(module, tensor_name)
    form = before.shape, before.dtype
    parametrization.train(module.training)
    steps = module.parametrizations[tensor_name] if again else ParametrizationList(parametrization, before)
    if not unsafe and ((after := parametrization(before) if again else steps()).shape, after.dtype) != form:
        raise ValueError(f"{caller}: {tensor_name} must keep its shape and dtype, {form}, unless unsafe=True")
    if again:
        steps.append(parametrization)
        return module
    if "original" in steps._parameters:
        steps.original = before  # the same object, for an optimizer that already has it
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    module.parametrizations[tensor_name] = steps
    _native._update_class(module)
    return module


def remove_parametrizations(module: Any, tensor_name: str, leave_parametrized: bool = True) -> Any:
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"remove_parametrizations: {type(module).__name__} does not compute {tensor_name!r}")
    steps = module.parametrizations[tensor_name]
    parameter, *others = steps._parameters.values()
    if others and not leave_parametrized:
        raise ValueError(
            f"remove_parametrizations: {tensor_name} has several originals; leave it parametrized"
        )
    if others:
        parameter = Parameter(steps().detach(), parameter.requires_grad)
    elif leave_parametrized:
        parameter.data = steps().detach()
    del module.parametrizations[tensor_name]
    _native._update_class(module)
    setattr(module, tensor_name, parameter)
    return module
