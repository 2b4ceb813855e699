"""CUDA graphs: a plan's work on a GPU is captured once, and then replayed with one launch.

capturable  which steps a graph may hold
graph       one captured graph, with the memory that it reads and writes
replayed    a function of arrays that decides when to capture, checks the first replay, and falls back
executable  a compiled stretch of pure steps as such a function
segments    several parts of a plan as one such function, with their writes and the optimizer's update
"""
