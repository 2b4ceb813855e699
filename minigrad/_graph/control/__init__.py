"""`scan`, `cond` and `while_loop`: plain Python when eager, and one op each when traced."""
