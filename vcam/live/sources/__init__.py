"""Frame sources: webcams, files, and the capture thread."""
