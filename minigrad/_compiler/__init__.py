"""`mg.compile`.

compiled, report                     the callables, and what they tell users
lazy/                                the default mode, in which ops wait and then run together
pure, pure_tracer, keys, checking    `pure=True`: when a trace holds, and when to make another
tracing, partition, plan             from a trace to executables, tape nodes and the steps between them
executable, simplify                 the one entry to the back ends, and what it does for all of them
fusion/                              large arrays: many steps as one kernel
native/                              small arrays: many steps, loops included, as one function
llvm/                                the machine code of both, on the CPU
"""

from minigrad._compiler.compiled import compile

__all__ = ["compile"]
