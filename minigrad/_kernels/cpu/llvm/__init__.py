"""Machine code for the CPU, written as LLVM's text. `runtime.loader` compiles it.

code       the body of a function: registers, loads, stores and loops
scalars    NumPy's ufuncs on registers
target     the processor's registers and caches
cache      compiled modules on disk
progress   what is shown while they are compiled
"""
