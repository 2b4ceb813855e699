"""PyTorch's `torch.distributions`: the source of `minigrad.distributions`, imported again for our tensors.

That folder is on this package's path, after this one, so its relative imports find our `_backend.py`.
The classes that result hold our tensors, and so can be subclassed, pickled and inspected as PyTorch's are.
"""

import importlib
import inspect
import re
import sys
from typing import Any

from minigrad import distributions as _native
from minigrad.torch._missing import module_getattr

__path__.extend(_native.__path__)
__all__ = list(_native.__all__)
__getattr__ = module_getattr(__name__)

# PyTorch has a module for each family. Most are named after their class.
_PATHS = {
    "ExponentialFamily": "exp_family",
    "FisherSnedecor": "fishersnedecor",
    "LKJCholesky": "lkj_cholesky",
    "LowRankMultivariateNormal": "lowrank_multivariate_normal",
    "OneHotCategoricalStraightThrough": "one_hot_categorical",
    "RelaxedOneHotCategorical": "relaxed_categorical",
    "StudentT": "studentT",
}


def _twin(name: str) -> Any:
    original = getattr(_native, name)
    source = original.__name__ if inspect.ismodule(original) else original.__module__
    home = importlib.import_module(source.replace(_native.__name__, __name__))
    if inspect.isclass(original) and issubclass(original, _native.Distribution):
        path = _PATHS.get(name) or re.sub("(?<=.)(?=[A-Z])", "_", name).lower()
        globals()[path] = sys.modules[f"{__name__}.{path}"] = home
    return home if inspect.ismodule(original) else getattr(home, name)


_transforms = _twin("transforms")
globals().update(
    {name: getattr(_transforms, name) if name in _transforms.__all__ else _twin(name) for name in __all__}
)
