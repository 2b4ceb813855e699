"""Lists the sparse kernels. They record on the tape, so they live above the ops."""

from minigrad._base import dispatch

for _name in ("dot", "elementwise", "getitem", "linear", "matmul", "sum", "transpose"):
    dispatch.register(_name, "sparse", f"minigrad.sparse._kernels:{_name}", dtypes=())
dispatch.register("relu", "sparse", "minigrad.nn._activation.relu_softmax:sparse_relu", dtypes=())
