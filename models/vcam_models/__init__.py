"""The networks, the compositor, their training and export, and the built-in weights."""
