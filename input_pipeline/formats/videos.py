"""Evenly spaced frames of a video."""

import io

import av
import numpy as np
from PIL import Image

from flexrel_jax.input_pipeline.formats.images import UnreadableImage, read_image_file

VIDEO_SUFFIXES = (".mp4", ".avi", ".mov", ".mkv", ".webm", ".m4v", ".mpg", ".mpeg")
FRAMES = 8
_NO_OTHER_FILES = {"protocol_whitelist": "none"}  # a playlist could name a file or a host


def read_frames(path: str) -> list[Image.Image]:
    """Reads the middle frame of each eighth of a video, upright. A shorter video gives every frame."""
    content = read_image_file(path)
    try:
        middles = (np.arange(FRAMES) + 0.5) * _count_frames(content) / FRAMES
        frames = _decode_frames(content, set(middles.astype(int).tolist()))
    except (av.FFmpegError, IndexError, OSError) as error:
        raise UnreadableImage(f"{path}: not a readable video") from error
    if not frames:
        raise UnreadableImage(f"{path}: the video has no frames")
    return frames


def _count_frames(content: bytes) -> int:
    """Counts the packets that hold a frame, since headers often give no count."""
    with av.open(io.BytesIO(content), "r", options=_NO_OTHER_FILES) as video:
        return sum(packet.size > 0 for packet in video.demux(video=0))


def _decode_frames(content: bytes, wanted: set[int]) -> list[Image.Image]:
    frames = []
    with av.open(io.BytesIO(content), "r", options=_NO_OTHER_FILES) as video:
        for number, frame in enumerate(video.decode(video=0)):
            if number in wanted:
                frames.append(frame.to_image().rotate(frame.rotation, expand=True))
    return frames
