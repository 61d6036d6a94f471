"""`edge run`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Exit, Option

from edge.cli import options


def run(
    bundle: options.Bundle,
    sources: Annotated[
        list[str], Argument(metavar="SOURCE...", help="Images, folders, videos, /dev/videoN, a URL, or - for stdin.")
    ],
    masks: Annotated[Path | None, Option(help="A folder for each frame's mask.")] = None,
    overlay: Annotated[Path | None, Option(help="A folder, picture or video with the detections drawn in.")] = None,
    raw: Annotated[str | None, Option(metavar="WxH:TYPE", help="Headerless frames, such as 640x512:u16.")] = None,
    live: Annotated[bool, Option("--live", help="Drop frames from stdin rather than fall behind.")] = False,
    ignore: Annotated[list[str] | None, Option(help="left,top,width,height or a mask. May be repeated.")] = None,
    window: options.Window = None,
    polarity: options.Polarity = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Detect targets, and print one JSON line for each frame."""
    from edge.data.raw import RawFormat
    from edge.detector import Detector
    from edge.stream import run
    from edge.stream.ignore import Ignored
    from edge.stream.sources import Sources

    if masks and overlay and masks.resolve() == overlay.resolve():
        raise BadParameter("give it another folder than --masks", param_hint="--overlay")
    outputs = [path for path in (masks, overlay) if path]
    inputs, ignored = Sources(sources, RawFormat.parse(raw) if raw else None, live, outputs), Ignored(ignore or [])
    detector = Detector(bundle, **options.sensor_settings(window, polarity))  # type: ignore[arg-type]
    detector.bundle.warn_if_demo()
    raise Exit(run.run(detector, inputs, ignored, masks, overlay, overwrite))
