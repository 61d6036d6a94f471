"""Collects the wheels that an offline device needs."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata, resources
from pathlib import Path
from typing import NamedTuple

from edge.errors import EdgeError
from edge.targets import EXTRA_FOR_BACKEND, Target

DISTRIBUTION = "cfgm-edge"
PACKAGES = ("edge", "edge.catalog.calibration", "edge.catalog.models", "edge.catalog.targets")
NOT_FOR_A_DEVICE = shutil.ignore_patterns("__pycache__", ".*", "*.safetensors", "*.md")
OLDEST_GLIBC_MINOR = 17
NAMED_PLATFORMS = {
    "jetpack6": "aarch64:3.10:2.35",
    "jetpack7": "aarch64:3.12:2.39",
    "debian12-arm": "aarch64:3.11:2.36",
    "debian13-arm": "aarch64:3.13:2.41",
}
# Prints a machine's platform, run there.
PROBE = "import platform as p; print(p.machine(), '.'.join(p.python_version_tuple()[:2]), p.libc_ver()[1], sep=':')"
PLATFORM_CHOICES = f"{', '.join(NAMED_PLATFORMS)}, or MACHINE:PYTHON:GLIBC like x86_64:3.11:2.36"


class Platform(NamedTuple):
    machine: str
    python: str
    glibc: str

    @classmethod
    def parse(cls, text: str) -> "Platform":
        match = re.fullmatch(r"(\w+):(3\.\d+):(2\.\d+)", NAMED_PLATFORMS.get(text, text))
        if not match:
            raise EdgeError(f"{text} is not a Linux platform. Give {PLATFORM_CHOICES}.")
        return cls(*match.groups())

    def __str__(self) -> str:
        return ":".join(self)

    def pip_options(self) -> list[str]:
        minors = range(int(self.glibc.split(".")[1]), OLDEST_GLIBC_MINOR - 1, -1)
        tags = [*(f"manylinux_2_{minor}" for minor in minors), "manylinux2014"]
        platforms = [f"--platform={tag}_{self.machine}" for tag in tags]
        return ["--only-binary=:all:", f"--python-version={self.python}", *platforms]


def archive_platform(named: str | None, target: Target) -> Platform:
    """This machine's platform, unless one is named. A board's cannot be guessed."""
    if named is None and (target.compute_capabilities or target.machine):
        raise EdgeError(f"Say what the device runs with --platform: {PLATFORM_CHOICES}.")
    return Platform.parse(named or subprocess.check_output([sys.executable, "-c", PROBE], text=True).strip())


def download_wheels(folder: Path, target: Target, platform: Platform) -> list[Path]:
    """This very installation of edge, what it needs for `target`, and pip."""
    if target.machine not in (None, platform.machine):
        raise EdgeError(f"This bundle is for {target.machine}, not {platform.machine}. Build it with --target cpu.")
    requirements = [f"{own_wheel(folder)}[{_extra(target, platform)}]", "pip"]
    download = ["pip", "download", "--quiet", f"--dest={folder}", *platform.pip_options(), *requirements]
    _run_module(download, f"pip could not fetch the wheels for {platform}")
    return sorted(folder.glob("*.whl"))


def own_wheel(folder: Path) -> Path:
    """Packs the installed files, since there may be no source tree to build from."""
    distribution = metadata.distribution(DISTRIBUTION)
    name = f"{DISTRIBUTION.replace('-', '_')}-{distribution.version}"
    texts = {
        "METADATA": distribution.read_text("METADATA") or distribution.read_text("PKG-INFO"),
        "entry_points.txt": distribution.read_text("entry_points.txt"),
        "WHEEL": "Wheel-Version: 1.0\nGenerator: edge\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    with tempfile.TemporaryDirectory() as tree:
        for package in PACKAGES:
            source, copy = str(resources.files(package)), Path(tree, *package.split("."))
            shutil.copytree(source, copy, ignore=NOT_FOR_A_DEVICE, dirs_exist_ok=True)
        information = Path(tree, f"{name}.dist-info")
        information.mkdir()
        for file, text in texts.items():
            (information / file).write_text(text or "", encoding="utf-8")
        # With a fixed date, the same code gives the same wheel, and a device can keep its venv.
        _run_module(["wheel", "pack", tree, f"--dest-dir={folder}"], "edge could not be packed", SOURCE_DATE_EPOCH="0")
    return folder / f"{name}-py3-none-any.whl"


def _extra(target: Target, platform: Platform) -> str:
    """The extra in pyproject.toml that holds this device's requirements."""
    if not target.system_runtime:
        return EXTRA_FOR_BACKEND[target.backend]
    jetpack6 = Platform.parse("jetpack6")
    is_jetpack6 = (platform.machine, platform.python) == (jetpack6.machine, jetpack6.python)
    return "jetpack6" if is_jetpack6 else "jetpack7"


def _run_module(arguments: list[str], failure: str, **environment: str) -> None:
    command = [sys.executable, "-m", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    if result.returncode:
        cause = result.stderr.strip().rpartition("\n")[2]
        raise EdgeError(f"{failure}: {cause}")
