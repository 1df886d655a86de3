"""Finds people and follows them, with the BlazePose models of MediaPipe."""
