"""One reader for each format that people label in."""
