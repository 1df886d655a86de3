"""Writes and reads test videos with PyAV directly, independently of vcam's reader and writer."""

from fractions import Fraction

import av
import numpy as np
from av.video.reformatter import Interpolation

TONE_HERTZ, SAMPLE_RATE = 440, 48000
_EXACT = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


def write_video(
    path, frames, rate=30, times=None, audio_codecs=None, rotation=0, pixels="yuv420p", matrix=None, **options
):
    """`audio_codecs` is separated by spaces. Each track is silent for half of the video, and then a tone."""
    with av.open(str(path), "w", options=options) as container:
        video = container.add_stream("libx264", rate, {"crf": "8", "preset": "veryfast"})
        video.cctx.height, video.cctx.width = frames[0].shape[:2]
        video.cctx.pix_fmt, video.cctx.time_base = pixels, Fraction(1, 3000)
        if matrix:
            video.cctx.colorspace = matrix
        if rotation:
            video.set_display_rotation(rotation)
        tracks = [container.add_stream(codec, SAMPLE_RATE, layout="mono") for codec in (audio_codecs or "").split()]
        container.metadata["location"] = "+48.8577+002.2950/"
        for index, rgb in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(rgb, "rgb24").reformat(format=pixels, dst_colorspace=matrix)
            frame.pts, frame.time_base = round(3000 * (times[index] if times else index / rate)), Fraction(1, 3000)
            container.mux(video.encode(frame))
        container.mux(video.encode(None))
        for audio in tracks:
            clock = np.arange(len(frames) * SAMPLE_RATE // rate) / SAMPLE_RATE
            samples = np.sin(2 * np.pi * TONE_HERTZ * clock) * 0.5 * (clock >= len(frames) / rate / 2)
            frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "flt", "mono")
            frame.sample_rate, frame.pts = SAMPLE_RATE, 0
            container.mux(audio.encode(frame))
            container.mux(audio.encode(None))
    return path


def read_video(path, pixels="rgb24"):
    """Its frames and their times."""
    with av.open(str(path)) as container:
        decoded = [
            (frame.to_ndarray(format=pixels, interpolation=_EXACT), frame.time) for frame in container.decode(video=0)
        ]
    return [frame for frame, _ in decoded], [time for _, time in decoded]


def tone_start(path, track=0):
    """Return the seconds from the first frame to the tone's start."""
    first_frame = read_video(path)[1][0]
    with av.open(str(path)) as container:
        for frame in container.decode(audio=track):
            samples = frame.to_ndarray()[0]
            loud = np.flatnonzero(np.abs(samples) > (8000 if samples.dtype == np.int16 else 0.25))
            if len(loud):
                return frame.time + loud[0] / frame.sample_rate - first_frame
    return None
