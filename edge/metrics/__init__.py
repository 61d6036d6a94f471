"""Accuracy, drift and the gate."""
