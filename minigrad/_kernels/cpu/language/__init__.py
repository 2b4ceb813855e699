"""The subset of Python that kernels are written in, and its translation to LLVM's text.

values       what a variable can hold: constants, registers, pointers, arrays and tuples of them
blocks       a function's basic blocks, and the values that meet where they join
operations   operators, indexing and the built-in functions
source       the decorators that mark a function for translation
translator   statements and expressions
"""
