"""The per-frame pipeline that every interface shares, and the loading of its resources."""
