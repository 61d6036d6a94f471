"""Pruning, and distilling what is left."""
