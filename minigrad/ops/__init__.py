"""NumPy's functions, with gradients: a file per family. Users reach them as `mg.*` and through `np.*`."""

from minigrad.ops import _assignment as _assignment
from minigrad.ops import _complex as _complex
from minigrad.ops import _conversion as _conversion
from minigrad.ops import _indexing as _indexing
from minigrad.ops import _interchange as _interchange
from minigrad.ops import _protocols as _protocols
from minigrad.ops import _shuffling as _shuffling
from minigrad.ops import _stypes as _stypes
from minigrad.ops._applying import *
from minigrad.ops._arithmetic import *
from minigrad.ops._calculus import *
from minigrad.ops._clipping import *
from minigrad.ops._closeness import *
from minigrad.ops._complex import *
from minigrad.ops._conversion import *
from minigrad.ops._creation import *
from minigrad.ops._cumulative import *
from minigrad.ops._einsum import *
from minigrad.ops._exponential import *
from minigrad.ops._extrema import *
from minigrad.ops._floats import *
from minigrad.ops._gathering import *
from minigrad.ops._grids import *
from minigrad.ops._histograms import *
from minigrad.ops._indexing import *
from minigrad.ops._interchange import *
from minigrad.ops._interpolation import *
from minigrad.ops._joining import *
from minigrad.ops._logic import *
from minigrad.ops._logsumexp import *
from minigrad.ops._matmul import *
from minigrad.ops._matrices import *
from minigrad.ops._moments import *
from minigrad.ops._nan import *
from minigrad.ops._padding import *
from minigrad.ops._polynomials import *
from minigrad.ops._positions import *
from minigrad.ops._products import *
from minigrad.ops._putting import *
from minigrad.ops._quantiles import *
from minigrad.ops._reductions import *
from minigrad.ops._repeating import *
from minigrad.ops._rounding import *
from minigrad.ops._sets import *
from minigrad.ops._shape import *
from minigrad.ops._sorting import *
from minigrad.ops._special import *
from minigrad.ops._splitting import *
from minigrad.ops._stacking import *
from minigrad.ops._statistics import *
from minigrad.ops._trigonometry import *
from minigrad.ops._types import *
