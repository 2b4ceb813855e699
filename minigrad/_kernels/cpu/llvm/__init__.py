"""Machine code for the CPU, written as LLVM's text.

code          the body of a function: registers, loads, stores and loops
scalars       NumPy's ufuncs on registers
vector_math   exp, log and the rest, from the kernels' own formulas
language      loops and arithmetic as Python, for kernels that are written by hand
kernels       those kernels and their subroutines, compiled on first use and run on the pool
jit           compiling, caching and loading a module
"""
