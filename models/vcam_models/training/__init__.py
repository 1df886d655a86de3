"""Training. It reads only images and arrays, so it runs without OpenVINO or PyAV."""

import os

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # read as huggingface_hub is imported
