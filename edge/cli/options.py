"""Options that several commands share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

Bundle = Annotated[Path, Argument(help="A folder that `edge build` wrote.", show_default=False)]
Model = Annotated[str, Argument(metavar="CHECKPOINT|BUNDLE", help="A checkpoint's name or file, or a bundle.")]
Target = Annotated[str, Option(help="jetson-orin, jetson-thor, rtx, cpu, onnxruntime, or a profile's file.")]
Data = Annotated[list[Path] | None, Option(help="A labelled data set. May be given several times.")]
Unlabelled = Annotated[list[Path] | None, Option(help="Frames or videos with no masks. May be repeated.")]
Steps = Annotated[int | None, Option(min=1, help="Train for this many steps.")]
Minutes = Annotated[float | None, Option(min=0.01, help="Train for this long.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace existing output.")]
Json = Annotated[bool, Option("--json", help="Print JSON instead of a table.")]
Threshold = Annotated[float | None, Option(min=0.001, max=0.999, help="The probability above which a pixel counts.")]
Size = Annotated[str | None, Option(metavar="WxH", help="The engine's input size, such as 640x512.")]
Window = Annotated[str | None, Option(metavar="LO:HI", help="The counts of deep frames that map to 0 and 255.")]
Polarity = Annotated[str | None, Option(metavar="white-hot|black-hot", help="How the camera shows heat.")]


def numbers(text: str | None, separator: str, option: str, example: str) -> tuple[float, ...] | None:
    if text is None:
        return None
    try:
        return tuple(float(part) for part in text.lower().split(separator))
    except ValueError:
        raise BadParameter(f"write it like {example}", param_hint=option) from None


def sensor_settings(window: str | None, polarity: str | None, size: str | None = None) -> dict[str, object]:
    """The changes that these options make to a model's preprocessing."""
    changes = {
        "window": numbers(window, ":", "--window", "7000:9000"),
        "polarity": polarity,
        "size": numbers(size, "x", "--size", "640x512"),
    }
    return given(changes)


def duration(steps: int | None, minutes: float | None) -> dict[str, object]:
    """The changes that these options make to a recipe's training."""
    if steps and minutes:
        raise BadParameter("give this or --steps, not both", param_hint="--minutes")
    return {"steps": steps, "minutes": minutes} if steps or minutes else {}


def given(values: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in values.items() if value is not None}
