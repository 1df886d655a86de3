"""Writes loss curves and sample mattes during training."""

import json
from pathlib import Path

import cv2
import numpy as np
from matplotlib.figure import Figure
from torch import Tensor


def record_losses(run: Path, images_seen: int, losses: dict[str, float]) -> None:
    log = run / "losses.jsonl"
    with log.open("a", encoding="utf-8") as file:
        print(
            json.dumps({"images": images_seen, **{name: round(value, 5) for name, value in losses.items()}}), file=file
        )
    rows = [json.loads(line) for line in log.read_text(encoding="utf-8").splitlines()]
    chart = Figure(figsize=(9, 5), layout="tight")
    axes = chart.add_subplot(xlabel="images seen", ylabel="weighted loss", yscale="log")
    for name in losses:
        axes.plot([row["images"] for row in rows], [row.get(name, np.nan) for row in rows], label=name)
    axes.legend()
    axes.grid(which="both", alpha=0.3)
    chart.savefig(run / "losses.png")


def save_samples(run: Path, frames: Tensor, alpha: Tensor, target: Tensor) -> None:
    """Three rows: the frames, the network's mattes, and the labels."""
    rows = [
        np.hstack(list(planes.expand(-1, 3, -1, -1).permute(0, 2, 3, 1).numpy(force=True)))
        for planes in (frames, alpha, target)
    ]
    sheet = (np.vstack(rows).clip(0, 1) * 255).astype(np.uint8)
    cv2.imencode(".png", sheet[..., ::-1])[1].tofile(run / "samples.png")
