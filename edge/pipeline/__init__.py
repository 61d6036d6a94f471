"""`edge build`: its stages, and their cache."""
