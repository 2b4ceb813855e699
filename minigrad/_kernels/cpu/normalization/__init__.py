"""The norms, and softmax."""
