"""Follows up to four people from run to run, with stable identities and smoothed joints."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from vcam_models.skeleton import HIPS, SHOULDERS

from .blazepose import BlazePose, Landmarks
from .person import Person

MAX_PEOPLE = 4
_HEAD_RADII, _SAME_BODY_RADII = 2.5, 1.5
_REACH_RADII = 4  # how far a head may move between two runs and keep its identity
_TRACK_TIMEOUT_SECONDS = 1.5
# After the one euro filter (Casiez et al. 2012): jitter is smoothed, and a real move is followed at once.
_MIN_CUTOFF_HERTZ, _JITTER_RADII = 0.3, 0.2


@dataclass
class _Track:
    person: Person
    region: np.ndarray
    seen_at: float


class Tracker:
    def __init__(self, networks: BlazePose) -> None:
        self._networks = networks
        self._ids = itertools.count(1)
        self.reset()

    def reset(self) -> None:
        self._tracks: list[_Track] = []

    def run(self, frame: np.ndarray, time: float, search: bool = True) -> list[Person]:
        """Return the people in `frame`, largest first. Without `search`, the detector runs only if a track is lost."""
        self._tracks = [track for track in self._tracks if 0 <= time - track.seen_at <= _TRACK_TIMEOUT_SECONDS]
        detections: list[tuple[Landmarks, Person]] = []

        def add(marks: Landmarks | None) -> bool:
            if marks is None:
                return False
            person = Person(0, marks.joints)
            if is_new := not any(_is_same_body(person, other) for _, other in detections):
                detections.append((marks, person))
            return is_new

        last_run = max((track.seen_at for track in self._tracks), default=None)
        regions = [track.region for track in self._tracks if track.seen_at == last_run]
        followed = [add(self._networks.landmarks(frame, region)) for region in regions if len(detections) < MAX_PEOPLE]
        search |= not followed or not all(followed)
        while search and len(detections) < MAX_PEOPLE:
            known = [(person.head, _HEAD_RADII * person.size) for _, person in detections]
            faces = self._networks.detect(frame, known)
            strangers = [face for face in faces if all(math.dist(face.head, head) > far for head, far in known)]
            search = False
            for face in strangers[:MAX_PEOPLE]:
                if len(detections) < MAX_PEOPLE:
                    search |= add(self._networks.confirm(frame, face, not detections))
        return sorted(self._identify(detections, time), key=lambda person: -person.size)

    def _identify(self, detections: list[tuple[Landmarks, Person]], time: float) -> list[Person]:
        """Match nearest pairs first. A size difference adds distance, to separate people at different depths."""
        pairs = sorted(
            (
                _get_distance_in_radii(person, track.person) + 5 * abs(math.log(person.size / track.person.size)),
                new,
                old,
            )
            for new, (_, person) in enumerate(detections)
            for old, track in enumerate(self._tracks)
        )
        matches: dict[int, int] = {}
        for distance, new, old in pairs:
            if distance < _REACH_RADII and new not in matches and old not in matches.values():
                matches[new] = old
        people = []
        for new, (marks, _) in enumerate(detections):
            if new in matches:
                last = self._tracks[matches[new]]
                person = Person(last.person.id, _smooth_joints(last.person, marks.joints, time - last.seen_at))
                self._tracks[matches[new]] = _Track(person, marks.region, time)
            else:
                person = Person(next(self._ids), marks.joints)
                self._tracks.append(_Track(person, marks.region, time))
            person.joints.flags.writeable = False
            people.append(person)
        return people


def _get_distance_in_radii(one: Person, other: Person) -> float:
    return math.dist(one.head, other.head) / max(one.size, other.size)


def _is_same_body(one: Person, other: Person) -> bool:
    """Return whether two detections are one person. A crop of two people can mix one's head with the other's body."""
    torso = [*SHOULDERS, *HIPS]
    torsos_apart = np.linalg.norm(one.joints[torso, :2] - other.joints[torso, :2], axis=1).mean()
    return min(_get_distance_in_radii(one, other), torsos_apart / max(one.size, other.size)) < _SAME_BODY_RADII


def _smooth_joints(last: Person, joints: np.ndarray, seconds: float) -> np.ndarray:
    moved = np.linalg.norm(joints[:, :2] - last.joints[:, :2], axis=1, keepdims=True) / last.size
    weight = 1 - 1 / (1 + 2 * math.pi * _MIN_CUTOFF_HERTZ * seconds + (moved / _JITTER_RADII) ** 2)
    return last.joints + weight * (joints - last.joints)
