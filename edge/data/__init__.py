"""Frames, data sets and preprocessing."""
