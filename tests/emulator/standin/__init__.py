"""A stand-in for `cupy` that needs no CuPy: it computes as NumPy does, and keeps host and device apart."""
