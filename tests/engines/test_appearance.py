"""Telling the presenter from others by their colors."""

import itertools
import math

import numpy as np
import pytest
from scenes import EILEEN, GRACE, scene

import vcam
from vcam_engines.pose.appearance import compute_descriptor, compute_descriptor_distance
from vcam_engines.pose.person import Person
from vcam_engines.pose.presenter import PresenterSelector


@pytest.fixture(scope="module")
def samples():
    """The tracker fits each sample independently, at its own position, size and brightness."""
    rng, samples = np.random.default_rng(0), []
    with vcam.Processor(background="black", quality="fast") as processor:
        for name in [EILEEN] * 16 + [GRACE] * 8:
            frame = scene((name, rng.uniform(0.25, 0.75), rng.uniform(0.8, 1.05))) * rng.uniform(0.3, 1)
            frame = frame.astype(np.uint8)
            processor.reset()
            samples.append((name, processor.process(frame).people[0].joints, frame))
    return samples


def test_descriptor_matches_only_the_same_person_across_tracker_fits(samples):
    for (name, joints, frame), (later_name, later_joints, later_frame) in itertools.permutations(samples, 2):
        presenter = PresenterSelector()
        assert presenter.find([Person(1, joints)], frame)
        assert bool(presenter.find([Person(2, later_joints)], later_frame)) == (later_name == name)


def test_descriptor_of_a_face_outside_the_frame_matches_nothing(samples):
    _, joints, frame = samples[0]
    for shift in ((-2000, 0, 0), (0, 2000, 0), (0, -joints[0, 1] - 60, 0)):
        assert (
            compute_descriptor_distance(
                compute_descriptor(Person(1, joints + shift), frame), compute_descriptor(Person(1, joints), frame)
            )
            == math.inf
        )
