"""Calibration, INT8, FP16 and the search for fallback layers."""
