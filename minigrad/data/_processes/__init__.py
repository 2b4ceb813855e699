"""Worker processes. A loader imports this when it first needs them."""

from minigrad.data._processes.pool import Pool

__all__ = ["Pool"]
