"""`vcam bench`: where the time of a frame goes."""
