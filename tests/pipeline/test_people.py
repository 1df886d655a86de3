"""Pose and `people`, through the Python API."""

import math
from contextlib import closing
from threading import Event

import cv2
import numpy as np
import pytest
from regions import mean_difference
from scenes import EILEEN, GRACE, get_face_position, scene, shown
from skimage import data

import vcam
from vcam.bench.sample_frames import generate_astronaut_frames
from vcam.pipeline.blocking_pipeline import BlockingPipeline
from vcam.settings import Settings
from vcam_engines.pose.tracker import Tracker

HOST, GUEST = (EILEEN, 0.42, 1), (GRACE, 0.82, 0.6)


@pytest.fixture(scope="module")
def shared():
    with vcam.Processor(background="black") as processor:
        yield processor


@pytest.fixture
def processor(shared):
    shared.change(people="everyone", pose=True)
    shared.reset()
    return shared


def play(processor, frame, count):
    return [processor.process(frame) for _ in range(count)]


def test_people_keep_their_identities_as_they_move(processor):
    positions = {}
    for step in range(25):
        cast = (GRACE, 0.8 - step * 0.003, 0.8), (EILEEN, 0.25 + step * 0.004, 0.9)
        people = processor.process(scene(*cast)).people
        assert len(people) == 2
        for person in people:
            name, *_ = nearest = min(cast, key=lambda each: math.dist(get_face_position(*each), person.head))
            assert math.dist(get_face_position(*nearest), person.head) < 28
            assert positions.setdefault(name, person.id) == person.id
    assert positions[GRACE] != positions[EILEEN]
    processor.change(pose=False)
    assert processor.process(scene(*cast)).people == ()


@pytest.mark.parametrize("rate", [30, 24, 7])
def test_tracker_runs_on_the_first_frame_and_at_5_hz_unless_static(processor, monkeypatch, rate):
    times, run = [], Tracker.run
    monkeypatch.setattr(Tracker, "run", lambda self, frame, time, search: times.append(time) or run(self, frame, time))
    frames = [np.roll(generate_astronaut_frames(1)[0], 3 * index, 1) for index in range(rate)]
    for index, frame in enumerate(frames + frames[-1:] * rate):
        processor.process(frame, index / rate)
    assert times[0] == 0
    assert np.diff([time for time in times if time < 1]).max() < 0.201
    assert sum(time > 1.2 for time in times) <= 1


def test_joints_of_a_static_person_are_smoothed(processor):
    rng, frame = np.random.default_rng(0), scene(HOST)
    noisy = [(frame + rng.normal(0, 8, frame.shape)).clip(0, 255).astype(np.uint8) for _ in range(12)]
    smoothed = [processor.process(each, index / 5).people[0].joints[:13, :2] for index, each in enumerate(noisy)]
    fresh = [(processor.reset(), processor.process(each).people[0].joints[:13, :2])[1] for each in noisy]
    assert np.abs(np.diff(smoothed, axis=0)).mean() < 0.8 * np.abs(np.diff(fresh, axis=0)).mean()


@pytest.mark.parametrize("image", ["rocket", "retina", "chelsea"])
def test_objects_are_not_detected_as_people(processor, image):
    for turns in range(4):
        processor.reset()
        assert processor.process(cv2.resize(np.rot90(getattr(data, image)(), turns), (640, 360))).people == ()


def test_person_at_the_edge_of_a_dark_frame_is_detected_at_true_size(processor):
    frame = scene((GRACE, 0.05, 0.45))
    (lit,) = processor.process(frame).people
    processor.reset()
    (dark,) = processor.process((frame * 0.06).astype(np.uint8)).people
    assert dark.size == pytest.approx(lit.size, rel=0.15)


def test_new_person_is_complete_within_five_frames_under_everyone(processor):
    play(processor, scene(HOST), 7)
    arrived = play(processor, scene(GUEST, HOST), 30)
    assert shown(arrived[4], *GUEST) > 0.99
    assert mean_difference(arrived[4].alpha, arrived[-1].alpha) < 2


def test_presenter_hides_the_other_and_switches_with_no_flash(processor):
    frame = scene(GUEST, HOST)
    results = play(processor, frame, 3)
    for changes in ({"pose": False}, {"people": "presenter"}):
        processor.change(**changes)
        results += play(processor, frame, 6)
    assert shown(results[-1], *GUEST) < 0.01
    assert [person.is_presenter for person in results[-1].people][:1] == [True]
    with pytest.raises(vcam.VcamError, match="tells the presenter"):
        processor.change(pose=False)
    processor.change(people="everyone")
    results += play(processor, frame, 5)
    assert shown(results[-1], *GUEST) > 0.99
    assert min(shown(result, *HOST) for result in results) > 0.99


@pytest.mark.parametrize("stranger", [GUEST, (GRACE, 0.5, 1.1)], ids=["behind", "in her seat"])
def test_presenter_is_not_replaced_while_absent_and_is_reidentified(processor, stranger):
    processor.change(people="presenter")
    assert shown(play(processor, scene(GUEST, HOST), 8)[-1], *GUEST) < 0.01
    play(processor, scene(GUEST), 20)
    processor.process(np.zeros((360, 640, 3), np.uint8))  # a new scene is no new choice
    assert not any(result.alpha.any() for result in play(processor, scene(stranger), 70))
    back = (EILEEN, 0.3, 0.9)
    result = play(processor, (scene(GUEST, back) * 0.7).astype(np.uint8), 34)[-1]
    assert shown(result, *back) > 0.99
    assert shown(result, *GUEST) < 0.01
    processor.reset()
    assert shown(processor.process(scene(stranger)), *stranger) > 0.99


def test_larger_person_who_enters_later_is_not_the_presenter(processor):
    processor.change(people="presenter")
    first, larger = (GRACE, 0.22, 0.7), (EILEEN, 0.68, 1)
    play(processor, scene(first), 8)
    result = play(processor, scene(first, larger), 34)[-1]
    assert shown(result, *first) > 0.99
    assert shown(result, *larger) < 0.01


def test_failed_change_is_atomic(processor):
    with pytest.raises(vcam.VcamError, match="not a file"):
        processor.change(people="presenter", background="absent.png")
    with pytest.raises(vcam.VcamError, match="no option called 'away'"):
        processor.change(away=True)
    result = processor.process(scene(GUEST, HOST))
    assert shown(result, *GUEST) > 0.99
    assert not result.image[:20, :20].any()


def test_tracker_that_hangs_does_not_keep_everyone_shown_under_presenter(monkeypatch):
    frame, released, settings = scene(GUEST, HOST), Event(), Settings("black", "fast")
    with closing(BlockingPipeline(settings, (640, 360), "live")) as runner:
        runner.apply_settings(settings.with_changes(pose=False))
        monkeypatch.setattr(Tracker, "run", lambda *_: released.wait(60) and [])
        runner.apply_settings(settings.with_changes(people="presenter"))
        shows_anyone = [bool(runner.process_frame(frame, time).alpha.any()) for time in (0, 0.6, 0.7)]
        released.set()
    assert shows_anyone == [False, False, False]


def test_results_are_deterministic_with_the_asynchronous_tracker(processor):
    def run():
        processor.reset()
        frame = scene(HOST)
        for step in range(16):
            frame[:] = scene((EILEEN, 0.42 + step * 0.004, 1))  # the caller reuses its array
            yield processor.process(frame).alpha

    assert np.array_equal(list(run()), list(run()))


def hang_portrait(frame):
    frame[20:140, 20:140] = cv2.resize(scene((GRACE, 0.5, 1))[:, 140:500], (120, 120), interpolation=cv2.INTER_AREA)
    return frame


def test_portrait_is_not_the_presenter_and_the_caller_who_walks_in_is(processor):
    with closing(BlockingPipeline(Settings(quality="fast"), (640, 360), "photo")) as runner:
        runner.process_still_image(hang_portrait(scene()))
        assert len(runner.pipeline.people) == 1  # the tracker does detect it, and a photo keeps it
    processor.change(people="presenter")
    for index, x in enumerate([2] * 4 + [0.94, 0.86, 0.78, 0.7] + [0.62] * 6):
        result = processor.process(hang_portrait(scene((EILEEN, x, 1))), index / 5)
        assert result.alpha[20:140, 20:140].mean() < 5
    assert shown(result, EILEEN, 0.62, 1) > 0.95


def test_person_outside_a_caller_position_is_tracked_once_they_move(processor):
    counts = []
    for index, shift in enumerate([0] * 4 + [6, 12, 18] + [18] * 10):
        frame = scene()
        frame[20:140, 20 + shift : 140 + shift] = hang_portrait(scene())[20:140, 20:140]
        counts.append(len(processor.process(frame, index / 5).people))
    assert (counts[:4], counts[-8:]) == ([0] * 4, [1] * 8)


def test_hidden_person_leaves_no_figure_in_the_blur():
    with vcam.Processor(people="presenter", background="blur:0.2") as processor:
        alone = play(processor, scene(HOST), 4)[-1].image
        with_guest = play(processor, scene(GUEST, HOST), 45)[-1].image  # a static scene is searched once a second
        processor.change(people="everyone", background="none")
        unblurred = processor.process(scene(GUEST, HOST)).image
    region = np.s_[200:, 480:600]
    assert mean_difference(with_guest[region], alone[region]) < 0.25 * mean_difference(unblurred[region], alone[region])
