"""Writes videos in the forms that cameras and converters do."""

from fractions import Fraction

import av
import numpy as np


def video_frame(pixels, pixel_format):
    """High-bit-depth counts go into the luma plane as they are."""
    if pixels.dtype == np.uint8:
        return av.VideoFrame.from_ndarray(pixels, format="gray" if pixels.ndim == 2 else "bgr24")
    frame = av.VideoFrame(pixels.shape[1], pixels.shape[0], pixel_format)
    for number, plane in enumerate(frame.planes):
        rows = np.frombuffer(plane, ">u2" if pixel_format.endswith("be") else "<u2").reshape(plane.height, -1)
        rows[:, : plane.width] = 1 << (frame.format.components[0].bits - 1) if number else pixels
    return frame


def write_video(path, frames, codec="libx264", pixel_format="yuv420p", options=None, stamps=None, layout=None):
    """`stamps` count twenty-fifths of a second."""
    with av.open(f"file:{path}", "w", container_options=layout or {}) as container:
        stream = container.add_stream(codec, 25, options or {})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.codec_context.pix_fmt = pixel_format
        for pixels, stamp in zip(frames, stamps or range(len(frames)), strict=True):
            frame = video_frame(pixels, pixel_format)
            frame.pts, frame.time_base = stamp, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path
