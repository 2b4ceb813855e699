"""The few names of PyTorch's compiled core that model files use."""

from minigrad.torch._generators import Generator as Generator
from minigrad.torch._missing import module_getattr
from minigrad.torch._tensor import Size as Size

__getattr__ = module_getattr(__name__)


def _log_api_usage_once(name: str) -> None:
    """Nothing is logged."""


def _get_tracing_state() -> None:
    """There is no tracer."""
