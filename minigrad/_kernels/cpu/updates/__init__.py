"""Optimizer steps, and the passes over all gradients."""
