"""Activations, dropout, embedding and large arithmetic."""
