"""Which of NumPy's functions the overflow guards of `_core.overflow` know about."""

from minigrad._core import overflow
from minigrad._ops._arithmetic import divide, float_power, hypot, multiply, power, reciprocal, square
from minigrad._ops._exponential import exp, exp2, expm1, logaddexp, logaddexp2, sigmoid
from minigrad._ops._logsumexp import _logsumexp
from minigrad._ops._trigonometry import arctan, arctan2, cosh, sinh, tanh

overflow.POWERS.update((power, float_power))
overflow.QUOTIENTS.add(divide)
overflow.OVERFLOWING.update((power, float_power, exp, exp2, expm1, sinh, cosh, square))
overflow.STEEP.update((power, float_power, exp, exp2, expm1, sinh, cosh, square, multiply, divide, hypot))
overflow.FLATTENING.update(
    (reciprocal, exp, exp2, expm1, tanh, arctan, arctan2, sigmoid, logaddexp, logaddexp2, _logsumexp)
)
