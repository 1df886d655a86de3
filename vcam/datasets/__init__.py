"""Imports, prepares and evaluates on training data."""
