"""Options that several commands share, and the headings under which --help lists options."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

DATA, MODEL, SENSOR, DETECTION = "Data", "Model", "Sensor", "Detection"
GATE, ONNX, TRAINING, OUTPUT = "Gate", "ONNX model", "Training", "Output"


def option(heading: str, help: str, *names: str, **settings: Any) -> Any:
    """An option that --help lists under `heading`."""
    return Option(*names, help=help, rich_help_panel=heading, **settings)


Bundle = Annotated[Path, Argument(help="A folder that `edge build` wrote.", show_default=False)]
Model = Annotated[
    str, Argument(metavar="CHECKPOINT|ONNX|BUNDLE", help="A checkpoint's name or file, an ONNX file, or a bundle.")
]
Target = Annotated[str, option(MODEL, "The kind of device, such as jetson-orin, rtx or cpu, or a profile's file.")]

Data = Annotated[list[Path] | None, option(DATA, "Labelled frames or videos. May be repeated.", metavar="PATH")]
Unlabelled = Annotated[
    list[Path] | None, option(DATA, "Frames or videos with no labels. May be repeated.", metavar="PATH")
]
Empty = Annotated[
    list[Path] | None, option(DATA, "Frames or videos that hold no target. May be repeated.", metavar="PATH")
]
Classes = Annotated[str | None, option(DATA, "The labelled classes that are targets. [default: all]", metavar="A,B")]

Steps = Annotated[int | None, option(TRAINING, "Train for this many steps.", metavar="N", min=1)]
Minutes = Annotated[float | None, option(TRAINING, "Train for this long.", metavar="N", min=0.01)]

Threshold = Annotated[
    float | None, option(DETECTION, "The probability above which a pixel counts.", metavar="P", min=0.001, max=0.999999)
]
MinArea = Annotated[
    int | None, option(DETECTION, "Leave out detections of fewer pixels than this.", metavar="N", min=1)
]

Size = Annotated[str | None, option(SENSOR, "The engine's input size, such as 640x512.", metavar="WxH")]
Window = Annotated[
    str | None, option(SENSOR, "The counts of high-bit-depth frames that map to 0 and 255.", metavar="LO:HI")
]
Polarity = Annotated[str | None, option(SENSOR, "How the camera shows heat.", metavar="white-hot|black-hot")]

Mean = Annotated[str | None, option(ONNX, "What the model subtracts from its input: one value, or R,G,B.")]
Std = Annotated[str | None, option(ONNX, "What it then divides by: one value, or R,G,B.")]
Fit = Annotated[str | None, option(ONNX, "Resize each frame, or pad and tile it.", metavar="resize|native")]
Output = Annotated[
    str | None, option(ONNX, "What the model gives. [default: found from its values]", metavar="logits|probabilities")
]
OutputName = Annotated[str | None, option(ONNX, "The output to use, if there are several.")]
Task = Annotated[str | None, option(ONNX, "How to score it.", metavar="small-target|camouflage")]

Overwrite = Annotated[bool, option(OUTPUT, "Replace existing output.", "--overwrite")]
Json = Annotated[bool, option(OUTPUT, "Print JSON instead of a table.", "--json")]


def numbers(text: str | None, separator: str, name: str, example: str) -> tuple[float, ...] | None:
    if text is None:
        return None
    try:
        return tuple(float(part) for part in text.lower().split(separator))
    except ValueError:
        raise BadParameter(f"write it like {example}", param_hint=name) from None


def class_names(classes: str | None) -> tuple[str, ...]:
    """The names that --classes lists."""
    names = (name.strip() for name in (classes or "").split(","))
    return tuple(name for name in names if name)


def sensor_settings(window: str | None, polarity: str | None, size: str | None = None) -> dict[str, Any]:
    """The changes that these options make to a model's preprocessing."""
    changes = {
        "window": numbers(window, ":", "--window", "7000:9000"),
        "polarity": polarity,
        "size": numbers(size, "x", "--size", "640x512"),
    }
    return given(changes)


def onnx_settings(
    mean: str | None, std: str | None, fit: str | None, output: str | None, output_name: str | None, task: str | None
) -> dict[str, Any]:
    """What these options say about an ONNX model."""
    settings = {
        "mean": numbers(mean, ",", "--mean", "0.45"),
        "std": numbers(std, ",", "--std", "0.22"),
        "fit": fit,
        "output": output,
        "output_name": output_name,
        "task": task,
    }
    return given(settings)


def duration(steps: int | None, minutes: float | None) -> dict[str, Any]:
    """The changes that these options make to a recipe's training."""
    if steps and minutes:
        raise BadParameter("give this or --steps, not both", param_hint="--minutes")
    return {"steps": steps, "minutes": minutes} if steps or minutes else {}


def given(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
