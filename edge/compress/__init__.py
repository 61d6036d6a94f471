"""Pruning, calibration and quantization."""
