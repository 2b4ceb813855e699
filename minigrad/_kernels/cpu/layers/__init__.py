"""Padding, bilinear sampling, unit vectors and local response norm."""
