"""A data directory with one red person, one dark background and one clip."""

import cv2
import numpy as np
from media import write_video
from PIL import Image

from vcam_models.training.dataset import write_keypoints


def draw_red_person():
    alpha = cv2.GaussianBlur(
        cv2.ellipse(np.zeros((96, 72), np.uint8), (36, 70), (22, 55), 0, 0, 360, 255, -1), (7, 7), 0
    )
    weight = alpha[..., None] / 255
    return np.dstack([(weight * (220, 30, 30) + (1 - weight) * (20, 200, 40)).round().astype(np.uint8), alpha])


def write_training_data(directory):
    for subdirectory in ("people/figures", "rooms", "clips"):
        (directory / subdirectory).mkdir(parents=True)
    sprite = draw_red_person()
    Image.fromarray(sprite).save(directory / "people/figures/red.png")
    joints = np.column_stack([np.random.default_rng(0).normal((0.5, 0.35), 0.05, (33, 2)), np.ones(33)])
    joints[11:, 1] += 0.3
    write_keypoints(directory, "people/figures/red.png", [joints])
    Image.fromarray(np.random.default_rng(0).integers(0, 90, (6, 8, 3), np.uint8)).resize((160, 120)).save(
        directory / "rooms/dark.jpg"
    )
    write_video(directory / "clips/still.mp4", [sprite[..., :3].copy()] * 3)
    write_video(directory / "clips/still.alpha.mp4", [sprite[..., [3, 3, 3]].copy()] * 3)
    return directory
