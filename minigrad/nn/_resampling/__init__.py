"""Resizing, sampling and matching images."""
