"""The live camera: a worker process that mattes, and the main process that owns the output."""
