"""The engines and video codecs that run on an NVIDIA GPU."""
