"""A video comes out as a player shows it: geometry, interlacing, HDR, alpha, start time, subtitles and chapters."""

from contextlib import closing
from fractions import Fraction

import av
import numpy as np
import pytest
from media import read_video, tone_start, write_video
from PIL import Image
from regions import mean_difference

from vcam import VcamError
from vcam.backgrounds.factory import open_background
from vcam.media.image_ops import UNDER_TRANSPARENCY
from vcam.media.video_reader import VideoReader
from vcam.offline.convert import convert
from vcam.settings import Settings

PASSTHROUGH = Settings("none", "fast", pose=False)


def encode(path, frames, codec="libx264", options=None, display_matrix=None, **attributes):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 10, options or {"crf": "8"})
        stream.cctx.height, stream.cctx.width = frames[0].height, frames[0].width
        for name, value in ({"pix_fmt": "yuv420p"} | attributes).items():
            setattr(stream.cctx, name, value)
        if display_matrix:
            stream.set_display_matrix(display_matrix)
        for frame in (*frames, None):
            container.mux(stream.encode(frame))
    return path


def to_frame(pixels):
    return av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgba" if pixels.shape[2] == 4 else "rgb24")


def read_rgb(path):
    with VideoReader(path) as reader:
        return [decoded.rgb for decoded in reader.read_frames()]


@pytest.mark.parametrize(("aspect", "shape"), [(Fraction(4, 3), (360, 854, 3)), (Fraction(3, 4), (480, 640, 3))])
def test_non_square_pixels_become_square(tmp_path, frames, aspect, shape):
    source = encode(tmp_path / "in.mp4", [to_frame(frames[0])], sample_aspect_ratio=aspect)
    convert(source, tmp_path / "out.mp4", PASSTHROUGH, None, False)
    assert read_video(tmp_path / "out.mp4")[0][0].shape == shape
    with av.open(str(tmp_path / "out.mp4")) as container:
        assert float(container.streams.video[0].sample_aspect_ratio or 1) == 1


@pytest.mark.parametrize(
    ("matrix", "transform"),
    [
        ((-1, 0, 0, 1), np.fliplr),
        ((1, 0, 0, -1), np.flipud),
        ((0, 1, -1, 0), lambda image: np.rot90(image, -1)),
        ((0, 1, 1, 0), lambda image: image.swapaxes(0, 1)),
    ],
)
def test_display_matrix_is_applied(tmp_path, frames, matrix, transform):
    a, b, c, d = (value << 16 for value in matrix)
    source = encode(tmp_path / "in.mp4", [to_frame(frames[0])], display_matrix=[a, b, 0, c, d, 0, 0, 0, 1 << 30])
    convert(source, tmp_path / "out.mp4", PASSTHROUGH, None, False)
    assert mean_difference(read_video(tmp_path / "out.mp4")[0][0], transform(frames[0])) < 4


def test_size_change_is_letterboxed(tmp_path):
    parts = [
        encode(tmp_path / f"{width}.h264", [to_frame(np.full((90, width, 3), 200, np.uint8)) for _ in range(2)])
        for width in (160, 80)
    ]
    (tmp_path / "in.h264").write_bytes(b"".join(path.read_bytes() for path in parts))
    last = read_rgb(tmp_path / "in.h264")[-1]
    assert last.shape == (90, 160, 3)
    assert (last[:, :38].max(), last[:, 42:118].min() > 190) == (0, True)


def test_interlaced_video_loses_its_combing_and_no_frame(tmp_path):
    fields = np.zeros((12, 96, 160, 3), np.uint8)
    for index, field in enumerate(fields):
        field[:, 10 * index : 10 * index + 30] = 255
    woven = fields[::2].copy()
    woven[:, 1::2] = fields[1::2, 1::2]
    options = {"crf": "8", "x264-params": "tff=1"}
    decoded = read_rgb(encode(tmp_path / "in.mp4", [*map(to_frame, woven)], options=options))
    assert len(decoded) == len(woven)
    assert mean_difference(decoded[3][::2], decoded[3][1::2]) < 0.1 * mean_difference(woven[3, ::2], woven[3, 1::2])


def test_hdr_reference_white_is_white(tmp_path):
    planes = np.full((96, 64), 128, np.uint8)
    planes[:64] = round(16 + 219 * 0.58)  # 203 cd/m2 in PQ
    frame = av.VideoFrame.from_ndarray(planes, "yuv420p").reformat(format="yuv420p10le")
    tags = {"color_trc": 16, "color_primaries": 9, "colorspace": 9}
    for name, value in tags.items():
        setattr(frame, name, value)
    source = encode(tmp_path / "in.mp4", [frame], pix_fmt="yuv420p10le", **tags)
    convert(source, tmp_path / "out.mp4", PASSTHROUGH, None, False)
    assert read_video(tmp_path / "out.mp4")[0][0].min() > 240
    with av.open(str(tmp_path / "out.mp4")) as container:
        assert next(container.decode(video=0)).color_trc == 1


def test_transparent_webm_hides_its_color(tmp_path):
    frames = [to_frame(np.full((36, 64, 4), (255, 0, 0, 0), np.uint8)) for _ in range(2)]
    source = encode(tmp_path / "in.webm", frames, "libvpx-vp9", pix_fmt="yuva420p")
    with closing(open_background(source)) as background:
        for time in (0, 0.15, 0.25):
            assert mean_difference(background.get_frame(time, (64, 36)), np.uint8(UNDER_TRANSPARENCY)) < 2


def test_output_starts_at_zero_with_audio_in_sync(tmp_path, frames):
    source = write_video(tmp_path / "in.ts", frames, rate=12, audio_codecs="aac", output_ts_offset="3600")
    assert read_video(source)[1][0] > 3599
    convert(source, tmp_path / "out.mp4", PASSTHROUGH, None, False)
    assert read_video(tmp_path / "out.mp4")[1][0] < 0.1
    assert tone_start(tmp_path / "out.mp4") == pytest.approx(tone_start(source), abs=0.03)


@pytest.mark.parametrize(("name", "subtitle_count"), [("out.mkv", 1), ("out.mp4", 0)])
def test_chapters_are_kept_and_subtitles_are_kept_or_named(tmp_path, frames, caplog, name, subtitle_count):
    (tmp_path / "in.srt").write_text("1\n00:00:00,000 --> 00:00:00,150\nHello\n")
    video = write_video(tmp_path / "video.mkv", frames[:3], rate=10)
    with (
        av.open(str(tmp_path / "in.mkv"), "w") as muxer,
        av.open(str(video)) as first,
        av.open(f"{tmp_path}/in.srt") as second,
    ):
        streams = [muxer.add_stream_from_template(each.streams[0]) for each in (first, second)]
        muxer.set_chapters(
            [{"id": 1, "start": 0, "end": 1, "time_base": Fraction(1, 10), "metadata": {"title": "Intro"}}]
        )
        for each, stream in zip((first, second), streams, strict=True):
            for packet in (packet for packet in each.demux() if packet.size):
                packet.stream = stream
                muxer.mux(packet)
    convert(tmp_path / "in.mkv", tmp_path / name, PASSTHROUGH, None, False)
    with av.open(str(tmp_path / name)) as container:
        assert [chapter["metadata"]["title"] for chapter in container.chapters()] == ["Intro"]
        texts = [bytes(packet) for packet in container.demux() if packet.size and packet.stream.type == "subtitle"]
    assert texts == [b"Hello"] * subtitle_count
    assert ("a subtitle track (subrip)" in caplog.text) == (not subtitle_count)


def test_document_with_embedded_media_is_rejected(tmp_path, frames):
    first, *others = map(Image.fromarray, frames[:3])
    first.save(tmp_path / "deck.pdf", save_all=True, append_images=others)
    stream = encode(tmp_path / "raw.h264", [*map(to_frame, frames)]).read_bytes()
    (tmp_path / "archive.bin").write_bytes(b"header" * 20 + stream)
    for name in ("deck.pdf", "archive.bin"):
        with pytest.raises(VcamError, match="not a picture or video"):
            open_background(tmp_path / name)
