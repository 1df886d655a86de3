"""The matting network, as torch modules."""
