"""Backends, and the way from a frame through one to detections."""
