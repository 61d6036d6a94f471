"""`edge run`."""

import re
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Exit

from edge.cli import options
from edge.cli.options import DETECTION, OUTPUT, option

if TYPE_CHECKING:
    from edge.detector import BaseDetector
    from edge.stream.sources import Sources

SOURCE = "Source"
RECTANGLE = "LEFT,TOP,W,H"


def run(
    bundle: Annotated[
        str, Argument(metavar="BUNDLE|CHECKPOINT", help="A bundle, or a checkpoint's name or file to try unbuilt.")
    ],
    sources: Annotated[
        list[str],
        Argument(metavar="SOURCE...", help="Images, folders, videos, /dev/videoN, a URL, - for stdin, or demo."),
    ],
    sequence: Annotated[bool, option(SOURCE, "Take each folder's pictures as one video.", "--sequence")] = False,
    fps: Annotated[
        float | None,
        option(SOURCE, "The rate of folders, stacks and raw frames. [default: 25]", metavar="N", min=0.01, max=10_000),
    ] = None,
    raw: Annotated[str | None, option(SOURCE, "Headerless frames, such as 640x512:u16.", metavar="WxH:TYPE")] = None,
    live: Annotated[bool, option(SOURCE, "Drop frames from stdin rather than fall behind.", "--live")] = False,
    camera_size: Annotated[str | None, option(SOURCE, "The camera's mode, such as 160x120.", metavar="WxH")] = None,
    crop: Annotated[str | None, option(SOURCE, "Keep only this part of each frame.", metavar=RECTANGLE)] = None,
    window: options.Window = None,
    polarity: options.Polarity = None,
    threshold: options.Threshold = None,
    min_area: options.MinArea = None,
    ignore: Annotated[
        list[str] | None, option(DETECTION, "Detect nothing here. May be repeated.", metavar=f"{RECTANGLE}|MASK")
    ] = None,
    masks: Annotated[Path | None, option(OUTPUT, "A folder for each frame's mask.", metavar="DIR")] = None,
    overlay: Annotated[
        Path | None, option(OUTPUT, "A folder, picture or video with the results drawn in.", metavar="PATH")
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Detect and track targets, and print one JSON line for each frame."""
    from edge.data.raw import RawFormat
    from edge.stream import run
    from edge.stream.outputs import Outputs
    from edge.stream.regions import Crop, Ignored
    from edge.stream.sources import Reading, Sources

    if masks and overlay and masks.resolve() == overlay.resolve():
        raise BadParameter("give it another folder than --masks", param_hint="--overlay")
    reading = Reading(
        raw=RawFormat.parse(raw) if raw else None,
        drops=live,
        joins_stills=sequence,
        fps=fps,
        camera_size=_camera_size(camera_size),
        crop=Crop(crop) if crop else None,
    )
    ignored = Ignored(ignore or [])
    settings = options.sensor_settings(window, polarity) | {"threshold": threshold, "min_area": min_area}
    with closing(Sources(sources, reading, [path for path in (masks, overlay) if path])) as inputs:
        outputs = Outputs([*inputs.files, *ignored.files], masks, overlay, overwrite)
        detector, is_simulated = _detector(bundle, inputs, settings)
        raise Exit(run.run(detector, inputs, ignored, outputs, is_simulated))


def _camera_size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"\s*(\d+)\s*[x,]\s*(\d+)\s*", text.lower())
    if not match:
        raise BadParameter("write it like 160x120", param_hint="--camera-size")
    return int(match[1]), int(match[2])


def _detector(model: str, sources: "Sources", settings: dict[str, Any]) -> tuple["BaseDetector", bool]:
    """Returns the detector, and whether its engine is only simulated."""
    from edge import catalog
    from edge.bundle.folder import Bundle
    from edge.detector import Detector
    from edge.runtime.registry import NotTheTarget

    is_checkpoint = Path(model).is_file() or model in catalog.names("models", ".safetensors")
    is_checkpoint &= not Path(model).is_dir()
    if not is_checkpoint:
        bundle = Bundle(model)
        bundle.warn_if_demo()
        try:
            return Detector(model, **settings), False
        except NotTheTarget:
            if not (bundle.manifest.target.may_simulate and _is_desktop()):
                raise

    from edge.pipeline.preview import preview

    return preview(model, sources.first_size(), **settings), not is_checkpoint


def _is_desktop() -> bool:
    """On a device, a runtime that is broken must stop the service, and not be replaced by a slow simulation."""
    from edge.device.board import Board

    return find_spec("onnx") is not None and Board().l4t() is None
