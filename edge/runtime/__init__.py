"""The Detector and its backends."""
