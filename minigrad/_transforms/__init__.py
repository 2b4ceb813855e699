"""The derivatives that are built on `vmap`. Those that are not, and that `vmap` needs, are in `autograd`."""
