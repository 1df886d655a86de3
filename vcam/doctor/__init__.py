"""Diagnoses why the camera would not work, and suggests a fix. It changes nothing."""
