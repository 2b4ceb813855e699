"""Machine code for the CPU, written as LLVM's text.

code          the body of a function: registers, loads, stores and loops
scalars       NumPy's ufuncs on registers
vector_math   exp, log and the rest, from the kernels' own formulas
jit           compiling, caching and loading a module
"""
