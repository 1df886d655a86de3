"""The scene generator: `sampler` draws parameters on the CPU, and `renderer` composites them from the `atlas`."""
