"""Board probe, power and deployment."""
