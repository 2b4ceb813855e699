"""Convolution, with its padding and unfolding."""
