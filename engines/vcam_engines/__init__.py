"""Runs the network and the compositor on a device."""
