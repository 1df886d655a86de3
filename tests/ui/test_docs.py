"""The examples in the docs run."""

import re
import subprocess
import sys
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).parents[2]


def test_python_examples_run_without_the_demo_extra(tmp_path, frames):
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    examples = [code for page in pages for code in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S)]
    assert examples
    Image.fromarray(frames[0]).save(tmp_path / "photo.jpg")
    for code in examples:
        script = f"import sys; sys.modules.update(skimage=None, torch=None)\n{code}"
        done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
