"""`mg.backends.cudnn` itself, which has PyTorch's switches."""

import sys

from minigrad.backends import cudnn

sys.modules[__name__] = cudnn
