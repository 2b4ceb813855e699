"""What the kernels are built from: vectors, compilation, threads, buffers and layouts."""
