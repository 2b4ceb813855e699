"""Kernels in plain NumPy, for arrays so small that the number of NumPy calls is the whole cost."""
