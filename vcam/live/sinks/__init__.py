"""Frame destinations: the virtual camera and recordings."""
