"""Comparisons, tests and bit operations. Their results are booleans or integers, so they have no rules."""

import numpy as np

from minigrad._ops._ufunc import Ufunc

__all__ = [
    "bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_not", "bitwise_or", "bitwise_right_shift",
    "bitwise_xor", "equal", "gcd", "greater", "greater_equal", "invert", "isfinite", "isinf", "isnan", "lcm",
    "left_shift", "less", "less_equal", "logical_and", "logical_not", "logical_or", "logical_xor",
    "not_equal", "right_shift", "signbit",
]  # fmt: skip

equal = Ufunc(np.equal, "`x1 == x2`.")
not_equal = Ufunc(np.not_equal, "`x1 != x2`.")
less = Ufunc(np.less, "`x1 < x2`.")
less_equal = Ufunc(np.less_equal, "`x1 <= x2`.")
greater = Ufunc(np.greater, "`x1 > x2`.")
greater_equal = Ufunc(np.greater_equal, "`x1 >= x2`.")

isfinite = Ufunc(np.isfinite, "Whether an element is neither infinite nor NaN.")
isinf = Ufunc(np.isinf, "Whether an element is infinite.")
isnan = Ufunc(np.isnan, "Whether an element is NaN.")
signbit = Ufunc(np.signbit, "Whether an element's sign bit is set, as that of -0.0 is.")

logical_and = Ufunc(np.logical_and, "Whether both are nonzero.")
logical_or = Ufunc(np.logical_or, "Whether either is nonzero.")
logical_xor = Ufunc(np.logical_xor, "Whether exactly one is nonzero.")
logical_not = Ufunc(np.logical_not, "Whether an element is zero.")

bitwise_and = Ufunc(np.bitwise_and, "`x1 & x2`.")
bitwise_or = Ufunc(np.bitwise_or, "`x1 | x2`.")
bitwise_xor = Ufunc(np.bitwise_xor, "`x1 ^ x2`.")
invert = bitwise_not = bitwise_invert = Ufunc(np.invert, "`~x`.")
left_shift = bitwise_left_shift = Ufunc(np.left_shift, "`x1 << x2`.")
right_shift = bitwise_right_shift = Ufunc(np.right_shift, "`x1 >> x2`.")

gcd = Ufunc(np.gcd, "The greatest common divisor.")
lcm = Ufunc(np.lcm, "The least common multiple.")
