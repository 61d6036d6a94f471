"""Signs the files that `edge run` writes, so that a later run can tell them from the user's own frames."""

import struct
import zlib
from pathlib import Path

from edge.data.video import VIDEO_SUFFIXES, video_comment
from edge.errors import EdgeError

SIGNATURE = "A result of edge run"
PNG_HEADER_BYTES = 33  # the magic number and the IHDR chunk, which must come first
_TEXT = b"Comment\0" + SIGNATURE.encode()
_PNG_CHUNK = struct.pack(">I", len(_TEXT)) + b"tEXt" + _TEXT + struct.pack(">I", zlib.crc32(b"tEXt" + _TEXT))


def signed_png(content: bytes) -> bytes:
    return content[:PNG_HEADER_BYTES] + _PNG_CHUNK + content[PNG_HEADER_BYTES:]


def is_signed(path: Path) -> bool:
    try:
        if path.suffix.lower() in VIDEO_SUFFIXES:
            return video_comment(path) == SIGNATURE
        with path.open("rb") as file:
            return file.read(PNG_HEADER_BYTES + len(_PNG_CHUNK)).endswith(_PNG_CHUNK)
    except (EdgeError, OSError):
        return False
