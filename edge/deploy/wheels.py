"""Collects the wheels that an offline device needs."""

import base64
import hashlib
import re
import subprocess
import sys
import zipfile
from importlib import metadata, resources
from pathlib import Path
from typing import NamedTuple

from edge.errors import EdgeError
from edge.targets import EXTRA_FOR_BACKEND, Target

DISTRIBUTION = "cfgm-edge"
OLDEST_GLIBC_MINOR = 17


class Platform(NamedTuple):
    machine: str
    python: str
    glibc: str

    @classmethod
    def parse(cls, text: str) -> "Platform":
        match = re.fullmatch(r"(\w+):(3\.\d+):(2\.\d+)", NAMED_PLATFORMS.get(text, text))
        if not match:
            known = ", ".join(NAMED_PLATFORMS)
            raise EdgeError(
                f"{text} is not a Linux platform. Give {known}, or MACHINE:PYTHON:GLIBC like x86_64:3.11:2.36."
            )
        return cls(*match.groups())


NAMED_PLATFORMS = {"jetpack6": "aarch64:3.10:2.35", "jetpack7": "aarch64:3.12:2.39"}
# Prints a machine's platform, run there.
PROBE = "import platform as p; print(p.machine(), '.'.join(p.python_version_tuple()[:2]), p.libc_ver()[1], sep=':')"


def archive_platform(named: str | None, target: Target) -> Platform:
    """This machine's, unless one is named. A Jetson's cannot be guessed."""
    if named is None and target.compute_capabilities:
        raise EdgeError(f"Say what the device runs: --platform {' or '.join(NAMED_PLATFORMS)}.")
    return Platform.parse(named or subprocess.check_output([sys.executable, "-c", PROBE], text=True).strip())


def download_wheels(folder: Path, target: Target, platform: Platform) -> list[Path]:
    """This very installation of edge, what it needs for `target`, and pip."""
    requirements = [f"{_own_wheel(folder)}[{EXTRA_FOR_BACKEND[target.backend]}]", "pip"]
    if target.is_nvidia:
        is_jetpack6 = platform[:2] == ("aarch64", "3.10")
        requirements += ["cuda-bindings==12.*", "numpy<2"] if is_jetpack6 else ["cuda-bindings==13.*"]
    minors = range(int(platform.glibc.split(".")[1]), OLDEST_GLIBC_MINOR - 1, -1)
    tags = [f"--platform={tag}_{platform.machine}" for tag in (*(f"manylinux_2_{n}" for n in minors), "manylinux2014")]
    options = ["--quiet", "--only-binary=:all:", f"--python-version={platform.python}", f"--dest={folder}", *tags]
    result = subprocess.run(
        [sys.executable, "-m", "pip", "download", *options, *requirements], capture_output=True, text=True
    )
    if result.returncode:
        cause = result.stderr.strip().splitlines()[-1]
        raise EdgeError(f"pip could not fetch the wheels for {':'.join(platform)}: {cause}")
    return sorted(folder.glob("*.whl"))


def _own_wheel(folder: Path) -> Path:
    """Packed from the installed files, since there may be no source tree to build from. A device needs no weights."""
    distribution = metadata.distribution(DISTRIBUTION)
    name = f"{DISTRIBUTION.replace('-', '_')}-{distribution.version}"
    files = {}
    for package in ("edge", "edge.catalog.calibration", "edge.catalog.models", "edge.catalog.targets"):
        root = Path(str(resources.files(package)))
        for path in sorted(root.rglob("*")):
            if path.suffix in (".py", ".toml", ".html"):
                files[f"{package.replace('.', '/')}/{path.relative_to(root).as_posix()}"] = path.read_bytes()
    texts = {
        "METADATA": distribution.read_text("METADATA") or distribution.read_text("PKG-INFO"),
        "entry_points.txt": distribution.read_text("entry_points.txt"),
        "WHEEL": "Wheel-Version: 1.0\nGenerator: edge\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files |= {f"{name}.dist-info/{file}": (text or "").encode() for file, text in texts.items()}
    record = [f"{path},sha256={_record_digest(content)},{len(content)}\n" for path, content in files.items()]
    files[f"{name}.dist-info/RECORD"] = "".join([*record, f"{name}.dist-info/RECORD,,\n"]).encode()
    with zipfile.ZipFile(wheel := folder / f"{name}-py3-none-any.whl", "w") as archive:
        for path_in_wheel, content in files.items():
            archive.writestr(zipfile.ZipInfo(path_in_wheel), content)  # undated, so the same code gives the same wheel
    return wheel


def _record_digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
