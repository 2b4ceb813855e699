"""PyTorch's API on minigrad's engine: `import minigrad.torch as torch`."""

from math import e, inf, nan, pi

from minigrad import get_num_threads, is_grad_enabled, set_num_threads
from minigrad.torch import _constructors, _devices, _dtypes, _foreach, _missing
from minigrad.torch import _methods as _methods
from minigrad.torch._backward import (
    enable_grad,
    inference_mode,
    is_inference_mode_enabled,
    no_grad,
    set_grad_enabled,
)
from minigrad.torch._constructors import (
    as_tensor,
    asarray,
    from_dlpack,
    from_numpy,
    frombuffer,
    set_default_tensor_type,
    sparse_coo_tensor,
    tensor,
)
from minigrad.torch._devices import device, get_default_device, layout, memory_format, set_default_device
from minigrad.torch._dtypes import dtype, finfo, get_default_dtype, iinfo, set_default_dtype
from minigrad.torch._functions import table as _table
from minigrad.torch._generators import Generator, default_generator
from minigrad.torch._install import install
from minigrad.torch._printing import set_printoptions
from minigrad.torch._settings import (
    are_deterministic_algorithms_enabled,
    get_float32_matmul_precision,
    set_float32_matmul_precision,
    set_flush_denormal,
    set_num_interop_threads,
    use_deterministic_algorithms,
)
from minigrad.torch._tensor import Size, Tensor
from minigrad.torch.amp import GradScaler, autocast, get_autocast_dtype, is_autocast_enabled
from minigrad.torch.compiler import compile
from minigrad.torch.func import vmap
from minigrad.torch.random import get_rng_state, initial_seed, manual_seed, seed, set_rng_state
from minigrad.torch.serialization import load, save
from minigrad.torch.version import __version__ as __version__

__all__ = [
    "Generator",
    "GradScaler",
    "OutOfMemoryError",
    "Size",
    "Tensor",
    "are_deterministic_algorithms_enabled",
    "as_tensor",
    "asarray",
    "autocast",
    "compile",
    "default_generator",
    "detach",
    "device",
    "dtype",
    "e",
    "enable_grad",
    "finfo",
    "from_dlpack",
    "from_numpy",
    "frombuffer",
    "get_autocast_cpu_dtype",
    "get_autocast_dtype",
    "get_autocast_gpu_dtype",
    "get_default_device",
    "get_default_dtype",
    "get_float32_matmul_precision",
    "get_num_threads",
    "get_rng_state",
    "iinfo",
    "inf",
    "inference_mode",
    "initial_seed",
    "install",
    "is_autocast_cpu_enabled",
    "is_autocast_enabled",
    "is_grad_enabled",
    "is_inference_mode_enabled",
    "is_tensor",
    "layout",
    "load",
    "manual_seed",
    "memory_format",
    "nan",
    "newaxis",
    "no_grad",
    "pi",
    "save",
    "seed",
    "set_default_device",
    "set_default_dtype",
    "set_default_tensor_type",
    "set_float32_matmul_precision",
    "set_flush_denormal",
    "set_grad_enabled",
    "set_num_interop_threads",
    "set_num_threads",
    "set_printoptions",
    "set_rng_state",
    "sparse_coo_tensor",
    "tensor",
    "typename",
    "use_deterministic_algorithms",
    "vmap",
]  # fmt: skip

newaxis, detach = None, Tensor.detach
OutOfMemoryError = MemoryError
__getattr__ = _missing.module_getattr(__name__)


def is_tensor(obj: object, /) -> bool:
    return isinstance(obj, Tensor)


def typename(obj: object, /) -> str:
    return obj.type() if isinstance(obj, Tensor) else type(obj).__qualname__


def get_autocast_gpu_dtype() -> dtype:
    return get_autocast_dtype("cuda")


def get_autocast_cpu_dtype() -> dtype:
    return get_autocast_dtype("cpu")


def is_autocast_cpu_enabled() -> bool:
    return is_autocast_enabled("cpu")


def _assert(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


# These come last, since they hide built-in names such as `bool` and `max`.
_tabled = (
    _table.MEMBERS["torch"]
    | _foreach.FOREACH
    | _dtypes.BY_NAME
    | _constructors.TENSOR_TYPES["torch"]
    | dict(_devices.layout.__members__)
    | dict(_devices.memory_format.__members__)
)
globals().update(_tabled)
__all__ += [name for name in _tabled if not name.startswith("_")]
