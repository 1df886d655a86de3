"""Chooses the presenter once, and then only ever recognises that same person."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .appearance import compute_descriptor, compute_descriptor_distance
from .person import Person

_MAX_CENTER_OFFSET = 0.4  # of the frame's width
_NEW_DESCRIPTOR_DISTANCE, _MATCH_DISTANCE, _MISMATCH_DISTANCE = 0.09, 0.15, 0.22
_MIN_RETURN_SIZE = 0.62  # of their usual size: anyone smaller is further back than the presenter sits
_MAX_DESCRIPTORS = 5


@dataclass(frozen=True)
class AppearanceModel:
    """The stored appearance of the presenter: color descriptors and a size, but no image."""

    descriptors: tuple[np.ndarray, ...]
    size: float
    """A fraction of the frame's height."""


class PresenterSelector:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Clear the selection, so that the next `find` selects again."""
        self.appearance: AppearanceModel | None = None
        self._last: Person | None = None
        self._was_missed = False

    def find(self, people: Sequence[Person], frame: np.ndarray) -> Person | None:
        height, width = frame.shape[:2]

        def get_center_offset(person: Person) -> float:
            return abs(person.head[0] / width - 0.5)

        if self.appearance is None:
            central = [person for person in people if get_center_offset(person) < _MAX_CENTER_OFFSET]
            candidate = max(
                central, key=lambda person: person.size * (1 - 1.5 * get_center_offset(person)), default=None
            )
            if candidate:
                self.appearance = AppearanceModel((compute_descriptor(candidate, frame),), candidate.size / height)
                self._last = candidate
            return candidate

        known, descriptors = self.appearance, {person: compute_descriptor(person, frame) for person in people}
        distances = {
            person: min(compute_descriptor_distance(descriptor, each) for each in known.descriptors)
            for person, descriptor in descriptors.items()
        }
        followed = next((person for person in people if self._last and person.id == self._last.id), None)
        if followed and distances[followed] > _MISMATCH_DISTANCE and not self._is_continuous(followed):
            followed = None
        matches = [
            p for p in people if distances[p] < _MATCH_DISTANCE and p.size / height > _MIN_RETURN_SIZE * known.size
        ]
        # Colors overrule the tracker only where it has plainly followed the wrong person.
        is_uncertain = followed is None or (distances[followed] > _MISMATCH_DISTANCE and matches)
        candidate = min(matches, key=distances.__getitem__, default=None) if is_uncertain else followed
        self._was_missed = candidate is None
        if candidate:
            self._last = candidate
            if get_center_offset(candidate) < _MAX_CENTER_OFFSET and distances[candidate] < _MISMATCH_DISTANCE:
                self.appearance = replace(known, size=known.size + 0.02 * (candidate.size / height - known.size))
                if distances[candidate] > _NEW_DESCRIPTOR_DISTANCE:  # the light changes, and jackets come off
                    recent = (*known.descriptors[1:], descriptors[candidate])[1 - _MAX_DESCRIPTORS :]
                    self.appearance = replace(self.appearance, descriptors=(known.descriptors[0], *recent))
        return candidate

    def _is_continuous(self, person: Person) -> bool:
        """Return whether the track has no gap or jump, in which it could have switched to another person."""
        last = self._last
        if last is None or self._was_missed:
            return False
        return math.dist(last.head, person.head) < 2 * last.size and abs(math.log(last.size / person.size)) < 0.25
