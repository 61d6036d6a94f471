"""Releases, their wheels and their installer."""
