"""NumPy in place of the kernels that CuPy ships as machine code: Thrust's sorts and the random generators."""

import numpy as np

from tests.emulator.driver.arrays import at
from tests.emulator.driver.work import Work, submit


def replace_in(cupy):
    def library_call(name, dtype, run):
        if np.dtype(dtype).kind == "V":
            raise NotImplementedError(f"Sorting arrays with dtype '{dtype}' is not supported")
        submit(Work("library", name, cupy.cuda.get_current_stream().ptr, run))

    def sort(dtype, data, keys, shape):
        library_call("thrust::sort", dtype, lambda: at(data, dtype, shape).sort(kind="stable"))

    def argsort(dtype, indices, data, keys, shape):
        def run():
            at(indices, np.intp, shape)[...] = at(data, dtype, shape).argsort(kind="stable")

        library_call("thrust::argsort", dtype, run)

    def lexsort(dtype, indices, keys, count, length):
        def run():
            at(indices, np.intp, (length,))[...] = np.lexsort(at(keys, dtype, (count, length)))

        library_call("thrust::lexsort", dtype, run)

    class Generator:
        """Has the methods of CuPy's own, with NumPy's numbers."""

        def __init__(self, seed=None):
            self._numpy = np.random.default_rng(seed)
            library_call("curand_init", float, lambda: None)

        def __getattr__(self, name):
            getattr(cupy.random.Generator, name)

            def draw(*arguments, **options):
                on_host = [x.get() if isinstance(x, cupy.ndarray) else x for x in arguments]
                values = np.asarray(getattr(self._numpy, name)(*on_host, **options))
                out = cupy.empty(values.shape, values.dtype)
                target = at(out.data.ptr, out.dtype, out.shape)
                library_call(f"Generator.{name}", float, lambda: np.copyto(target, values))
                return out

            return draw

    cupy.cuda.thrust.sort, cupy.cuda.thrust.argsort, cupy.cuda.thrust.lexsort = sort, argsort, lexsort
    cupy.random.default_rng = Generator
