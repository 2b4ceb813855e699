"""Tools for testing gradients: ours, and those of your own ops.

`check_function` and `minigrad.testing.strategies` need Hypothesis, which the `test` extra installs.
"""

from minigrad.testing._gradcheck import gradcheck, gradgradcheck
from minigrad.testing._point import GradcheckError, InconclusiveError
from minigrad.testing._property import check_function

__all__ = ["GradcheckError", "InconclusiveError", "check_function", "gradcheck", "gradgradcheck"]
