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
    """The middle frame of each eighth, upright; every frame of a shorter video."""
    content = read_image_file(path)
    try:
        with av.open(io.BytesIO(content), "r", options=_NO_OTHER_FILES) as video:
            count = sum(packet.size > 0 for packet in video.demux(video=0))  # headers often give no count
        wanted = set(((np.arange(FRAMES) + 0.5) * count / FRAMES).astype(int).tolist())
        with av.open(io.BytesIO(content), "r", options=_NO_OTHER_FILES) as video:
            chosen = (frame for number, frame in enumerate(video.decode(video=0)) if number in wanted)
            frames = [frame.to_image().rotate(frame.rotation, expand=True) for frame in chosen]
    except (av.FFmpegError, IndexError, OSError) as error:
        raise UnreadableImage(f"{path}: not a readable video") from error
    if not frames:
        raise UnreadableImage(f"{path}: the video has no frames")
    return frames
