"""The `edge` command. Commands import what they need when called, so that starting stays quick."""

import os
import signal
import sys
from collections.abc import Callable
from typing import Annotated

import typer

import edge
from edge.cli import bench, build, compare, device, evaluate, run, train
from edge.cli.command import Command
from edge.cli.defaults import read_defaults
from edge.errors import EdgeError
from edge.progress import say

EXTRA_FOR_MODULE = {
    **dict.fromkeys(("torch", "safetensors", "nncf", "onnx", "onnx_ir", "onnxscript"), "build"),
    "openvino": "cpu",
    "onnxruntime": "onnxruntime",
}

app = typer.Typer(
    help="From an infrared small-target network to a verified engine on an embedded sensor.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
COMMANDS: dict[str, Callable[..., None]] = {
    "run": run.run,
    "eval": evaluate.evaluate,
    "compare": compare.compare,
    "train": train.train,
    "prune": train.prune,
    "build": build.build,
    "verify": build.verify,
    "bench": bench.bench,
    "deploy": device.deploy,
    "doctor": device.doctor,
}
for name, command in COMMANDS.items():
    app.command(name, cls=Command)(command)


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        print(f"edge {edge.__version__}")
        raise typer.Exit


@app.callback()
def _load_defaults(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    context.default_map, context.obj = read_defaults(context.command.commands)  # type: ignore[attr-defined]


def main() -> None:
    # OpenCV's own messages are noise beside ours, and would print a stream's password.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "OFF")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    os.environ.setdefault("OPENCV_IO_MAX_IMAGE_PIXELS", str(8192 * 8192))  # A larger one is not decoded.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # This lets clean-up run.
    try:
        app(prog_name="edge")
    except EdgeError as error:
        _fail(str(error), error.exit_code)
    except ModuleNotFoundError as error:
        if error.name not in EXTRA_FOR_MODULE:
            raise
        _fail(f"{error.name} is not installed. In edge's folder, run: pip install '.[{EXTRA_FOR_MODULE[error.name]}]'")
    except OSError as error:
        _fail(f"{error}. Check the path, its permissions and the free space.")


def _fail(message: str, code: int = EdgeError.exit_code) -> None:
    say(f"edge: {message}")
    sys.exit(code)
