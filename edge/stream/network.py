"""Reads a network camera, without ever showing its password."""

import re
from collections.abc import Iterator

from edge.data.video import VideoDecoder
from edge.stream.live import TIMEOUT_SECONDS, Capture, Unavailable

OPTIONS = {"rtsp_flags": "prefer_tcp"}  # UDP loses packets, and a smeared block looks like a target.


def is_url(source: str) -> bool:
    return re.match(r"[a-zA-Z][\w+.-]*://", source) is not None


def redacted(source: str) -> str:
    """Leaves out the login, and the query and path settings in which some cameras take one."""
    if not is_url(source):
        return source
    scheme, _, rest = source.partition("://")
    rest = re.sub(r"=[^&]*", "=***", rest.rpartition("@")[2])
    # An "@" after a "=" may lie inside a password in the query, so what follows it is no host.
    return f"{scheme}://{'***' if re.search('[?&].*=.*@', source) else rest}"


def network_captures(url: str) -> Iterator[Capture]:
    """Yields frames until the connection is lost."""
    import av

    try:
        with av.open(url, options=OPTIONS, timeout=TIMEOUT_SECONDS) as container:
            decoder = VideoDecoder(container, redacted(url))
            for packet in container.demux(decoder.stream):
                for seconds, pixels in decoder.decode(packet):
                    yield Capture(pixels, seconds, decoder.fps)
    except av.FFmpegError as error:
        # The error's full text holds the URL, so only its reason is shown.
        reason = "it does not answer" if isinstance(error, av.ExitError) else error.strerror
        raise Unavailable(f"{redacted(url)} cannot be read: {reason}. Check the address and the login.") from None
