"""What model files ask of PyTorch's ONNX exporter. Only native modules can be exported."""

from typing import Any

from minigrad.torch._missing import module_getattr, unsupported

__all__ = ["is_in_onnx_export"]
__getattr__ = module_getattr(__name__)


def is_in_onnx_export() -> bool:
    return False


def export(*args: Any, **kwargs: Any) -> None:
    raise unsupported(
        "onnx.export", "exporting", "load the weights into an mg.nn.Module, and use mg.onnx.export"
    )
