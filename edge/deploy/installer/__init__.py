"""Installs a release on a device. Whatever goes wrong, `current` names a release that passed its gate there.

This package travels to the device by itself, where edge may not be installed yet. So it imports only the standard
library and, by relative names, its own modules.
"""
