"""The stages of `edge build`."""
