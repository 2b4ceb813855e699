"""PyTorch's `torch.distributions`: the source of `minigrad.distributions`, imported again for our tensors.

That folder is on this package's path, after this one, so its relative imports find our `_backend.py`.
The classes that result hold our tensors, and so can be subclassed, pickled and inspected as PyTorch's are.
"""

import importlib
import inspect
import re
import sys
from types import ModuleType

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
    "RelaxedOneHotCategorical": "relaxed_categorical",
    "StudentT": "studentT",
}


def _add(name: str) -> None:
    original = getattr(_native, name)
    source = original.__name__ if inspect.ismodule(original) else original.__module__
    home: ModuleType = importlib.import_module(source.replace(_native.__name__, __name__))
    globals()[name] = home if inspect.ismodule(original) else getattr(home, name)
    if inspect.isclass(original) and issubclass(original, _native.Distribution):
        path = _PATHS.get(name) or re.sub("(?<=.)(?=[A-Z])", "_", name).lower()
        globals()[path] = sys.modules[f"{__name__}.{path}"] = home


for _name in __all__:
    _add(_name)
