"""cuDNN as a source of kernels. Importing this loads nothing.

`library` finds a binding: CuPy's, or our own in `binding`. `convolution`, `batch_norm`, `local_response` and
`recurrence` are written once against either. `attention` goes through NVIDIA's `frontend`. `guarded` lets
them run only after a `self_test`.
"""
