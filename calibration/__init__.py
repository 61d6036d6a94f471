"""Calibration recipes."""
