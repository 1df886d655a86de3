"""Settings as people type and save them, and the control socket's messages."""

import json
import os
import stat
from contextlib import closing, suppress
from multiprocessing.connection import Client
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from live_camera import collect_log_messages

from vcam import VcamError
from vcam.control import client
from vcam.control.server import AlreadyRunning, Server, reply_to
from vcam.control.settings_file import LIVE_DEFAULTS, get_settings_path
from vcam.control.settings_store import SettingsStore
from vcam.control.value_parser import resolve_value
from vcam.settings import KEYS, Settings

ODD_NAME = "R&D <b>\"50%\" 'a\\b' 背景"
JSON = st.recursive(st.none() | st.booleans() | st.floats() | st.integers() | st.text(), st.lists, max_leaves=3)


def saved(*changes):
    """Return a newly opened store and the messages that were logged."""
    log_messages = []
    with closing(collect_log_messages(log_messages)):
        with closing(SettingsStore()) as store:
            for each in changes:
                store.save_changes(each)
        with closing(SettingsStore()) as store:
            return store, log_messages


def write_settings(content):
    get_settings_path().parent.mkdir(exist_ok=True)
    get_settings_path().write_bytes(content)


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0/")).map(lambda text: f"{ODD_NAME}{text}"))
def test_settings_file_round_trips_any_name(name):
    store, log_messages = saved({"background": f"/{name}", "camera": name})
    assert (store.settings.background, store.settings.camera, log_messages) == (f"/{name}", name, [])
    assert f"/{name}" in store.gallery


def test_passthrough_and_away_are_neither_saved_nor_loaded():
    assert saved({"background": "navy"}, {"background": " None", "away": True})[0].settings == Settings("navy", "auto")
    write_settings(b'background = "none"\naway = true')
    assert saved()[0].settings == LIVE_DEFAULTS


def test_saving_preserves_user_edits_and_comments():
    write_settings('\ufeff# mine\r\npeople = "Presenter"\r\nzoom = 2\r\n'.encode())
    store, log_messages = saved({"edge": 0.5, "camera": None})
    assert (store.settings, log_messages) == (LIVE_DEFAULTS.with_changes(people="presenter", zoom=2, edge=0.5), [])
    assert "# mine" in get_settings_path().read_text()
    assert os.listdir(get_settings_path().parent) == ["settings.toml"]


def test_settings_version_1_loads_completely():
    write_settings(
        b'version = 1\nbackground = "/a.jpg"\nquality = "best"\nengine = "openvino"\nmodel = "/m"\npose = true\n'
        b'people = "presenter"\npose_models = "/p"\ncamera = "Desk"\nedge = 0.5\nframing = true\nzoom = 1.5\n'
        b'rotation = 180\nlift = 0.25\ngallery = ["/a.jpg"]\n'
    )
    store, log_messages = saved()
    shared = "/a.jpg", "best", "openvino", Path("/m"), True, "presenter", Path("/p")
    assert (store.settings, store.gallery, log_messages) == (
        Settings(*shared, "Desk", 0.5, True, 1.5, 180, 0.25),
        ["/a.jpg"],
        [],
    )


PRIVATE = {"background": "studio", "people": "presenter"}
CHOSEN = b'background = "hills"\npeople = "presenter"\n'


@pytest.mark.parametrize(
    ("content", "cause", "expected"),
    [
        (CHOSEN + b"zom = 1.2", "no setting called 'zom'", PRIVATE | {"background": "hills"}),
        (CHOSEN + b"zoom = 1.2.", "line 3", PRIVATE | {"background": "hills"}),
        (CHOSEN + b"pose = false", "requires pose=on", PRIVATE | {"background": "hills"}),
        (b'background = "navy\nedge = 0.5', "line 1", {"background": "studio", "edge": 0.5}),
        (b"background = hills\npeople = presenter", "line 1", PRIVATE),
        (b'backgroud = "navy"\nPeople = "presenter"', "no setting called 'backgroud'", PRIVATE),
        (b'background = 3\npeople = "only me"', "people cannot be 'only me'", PRIVATE),
        (b"[vcam]\n" + CHOSEN, "no setting called 'vcam'", PRIVATE),
        (CHOSEN.decode().encode("utf-16"), "not UTF-8", PRIVATE),
        (b"\0" * 50, "line 1", {"background": "studio"}),
        (b"zoom = 7", "from 1 to 3", {"zoom": 3}),
        (b'version = 2\npeople = "presenter"', "version is 2", PRIVATE),
        (b"gallery = 3", "not a list", {}),
    ],
)
def test_mistake_keeps_the_valid_keys_and_reveals_no_more(content, cause, expected):
    write_settings(content)
    store, _ = saved()
    assert (store.settings, cause in store.warning) == (LIVE_DEFAULTS.with_changes(**expected), True)
    assert get_settings_path().read_bytes() == content
    assert saved({"lift": 0.5})[0].settings == LIVE_DEFAULTS.with_changes(lift=0.5, **expected)
    kept = content.replace(b"pose = false", b"")
    assert any(kept in path.read_bytes() for path in get_settings_path().parent.iterdir())


def test_file_damaged_while_the_camera_runs_loses_no_setting():
    write_settings(CHOSEN + b'gallery = ["/a.jpg"]')
    with closing(SettingsStore()) as store:
        write_settings(b'background = "hil\nzoom = 2')
        store.save_changes({"edge": 0.5})
    store, log_messages = saved()
    assert store.settings == LIVE_DEFAULTS.with_changes(background="hills", people="presenter", zoom=2, edge=0.5)
    assert (store.gallery, log_messages) == (["/a.jpg"], [])


@pytest.mark.parametrize(
    ("content", "changes"), [(b"pose = false", {"people": "presenter"}), (b'people = "presenter"', {"pose": False})]
)
def test_change_that_only_a_flag_made_valid_keeps_presenter(content, changes):
    write_settings(b'background = "navy"\n' + content)
    store, log_messages = saved(changes)
    assert (store.settings, log_messages) == (LIVE_DEFAULTS.with_changes(background="navy", people="presenter"), [])


def test_saving_keeps_the_permissions():
    write_settings(CHOSEN)
    get_settings_path().chmod(0o600)
    assert saved({"zoom": 2})[0].settings.zoom == 2
    assert stat.S_IMODE(get_settings_path().stat().st_mode) == 0o600


def test_failed_save_is_reported_and_leaves_the_file_intact():
    saved({"background": "navy"})
    store, (log_messages,) = saved({"camera": os.fsdecode(b"\xff")})
    assert (store.settings.background, "could not be saved" in log_messages) == ("navy", True)


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("pose", "toggle", False),
        ("pose", " OFF ", False),
        ("people", "toggle", "presenter"),
        ("quality", "next", "balanced"),
        ("rotation", "90", 90),
        ("zoom", "1.5", 1.5),
        ("background", "next", "blur:0.9"),
        ("background", "./navy", "{}/navy"),
        ("background", "navy", "navy"),
        ("background", "", ""),
        ("camera", "default", None),
    ],
)
def test_set_resolves_values(tmp_path, key, text, value):
    (tmp_path / "navy").touch()
    expected = value.format(tmp_path) if isinstance(value, str) else value
    assert resolve_value(key, text, LIVE_DEFAULTS, [], tmp_path) == expected


def test_next_cycles_through_the_gallery_and_skips_none():
    settings, seen = Settings("none"), []
    for _ in range(9):
        settings = Settings(resolve_value("background", "next", settings, [__file__, "/deleted.png"], Path()))
        seen.append(settings.background)
    assert seen[-2:] == [__file__, seen[0]]
    assert "none" not in seen


@given(st.sampled_from(KEYS), JSON)
def test_any_value_is_accepted_or_raises_vcam_error(key, value):
    with suppress(VcamError):
        typed = resolve_value(key, value, LIVE_DEFAULTS, [], Path()) if isinstance(value, str) else value
        assert json.loads(json.dumps(LIVE_DEFAULTS.with_changes(**{key: typed}).to_dict())).keys() == set(KEYS)


@given(st.binary() | JSON.map(lambda value: json.dumps(value).encode()))
def test_malformed_request_gets_an_error(message):
    assert reply_to(message, lambda request: {"handled": request}) in (
        {"error": "A request is one JSON object."},
        {"handled": {}},
    )


def test_socket_is_owner_only_and_survives_bad_clients():
    with closing(Server()) as server:
        server.start(lambda request: request)
        path = Path(client.address())
        assert [stat.S_IMODE(each.stat().st_mode) for each in (path.parent, path)] == [0o700, 0o600]
        with pytest.raises(AlreadyRunning):
            Server()
        with Client(str(path)), Client(str(path)) as greedy:
            with pytest.raises((EOFError, OSError)):  # noqa: PT012 - either call may be the one that is cut off
                greedy.send_bytes(b" " * (client.MAX_MESSAGE_BYTES + 1))
                greedy.recv_bytes()
            assert client.send_request("echo", name=ODD_NAME)["name"] == ODD_NAME
    path.touch()  # as a killed camera leaves it
    with pytest.raises(client.NotRunning):
        client.send_request("echo")
    Server().close()
