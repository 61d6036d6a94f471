"""The folder that travels to the device."""
