"""Matrix products through cuBLASLt, which unlike CuPy's own can be captured in a CUDA graph."""
