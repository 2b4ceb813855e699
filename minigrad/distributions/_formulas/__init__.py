"""Densities, distribution functions, quantiles and samplers, as plain functions of native float tensors.

They assume valid parameters, take any argument, and leave it to the caller to silence NumPy's warnings.
A branch that `where` leaves out passes no gradient, so it may be infinite or NaN.
"""
