"""Installs a release on a device: `python3 install.py [FOLDER]`, beside the release's other files.

It is one file that needs only the standard library, because it travels as an argument to ssh and edge may not be
there yet. Whatever goes wrong, `current` names a release that passed its gate on this device. The folder may hold
other things too, so nothing is deleted or replaced unless it is recognised as edge's own.
"""

from __future__ import annotations

import argparse
import fcntl
import hashlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

Outcome = dict[str, Any]

RELEASE_NAME = re.compile(r"\d{8}-\d{6}-[a-z0-9_]{8}")
VENV_NAME = re.compile(r"[0-9a-f]{16}")
MARK = ".made-by-edge"
# Run as a script, not with -m: from the home folder, ~/edge would be taken for the package.
LAUNCH = "from edge.cli.main import main\n\nmain()\n"
# What edge writes into a release, besides the files that the manifest lists. It is recognised by the last two.
RELEASE_FILES = (
    "engines/*.*.*.engine",
    "engines/timings.*.cache",
    "engines/verified.*.json",
    "engines/gating.lock",
    "engines/.*",
    "report.json",
    "report.html",
    "venv",
    "edge",
    "manifest.json",
    "launch.py",
)
SPEED_CHECKS = {"min_fps", "max_p99_ms"}
SERVICE = "edge.service"
WATCH_SECONDS = 15.0  # long enough for a Jetson to load its engine and open its camera
UNIT = """[Unit]
Description=Infrared target detection
After=network.target
StartLimitIntervalSec=0

[Service]
WorkingDirectory=
ExecStart=/bin/sh current/edge run current
Restart=on-failure
RestartSec=5
SuccessExitStatus=130 143

[Install]
WantedBy={boot_target}
"""
FOLDER_LINE = re.compile(r"^WorkingDirectory=.*$", re.MULTILINE)
SOURCE_LINE = re.compile(r'^sources = \["(?:[^"\\\n]|\\.)*"\]$', re.MULTILINE)


class Refusal(Exception):
    def __init__(self, message: str, code: int = 2, **details: Any) -> None:
        super().__init__(message)
        self.outcome = {"code": code, "message": message, **details}


def not_ours(path: Path) -> Refusal:
    return Refusal(f"{path} was not made by edge, and would be replaced. Move it, or give another --dir.")


# The two commands.


def install(root: Path, payload: Path | None, watch_seconds: float) -> Outcome:
    """Installs from the folder `payload`, or from a tar stream on standard input."""
    with staging(root) as incoming:
        if payload:
            copy_payload(payload, incoming)
        else:
            unpack(incoming)
        plan = checked_plan(incoming)
        service = Service(root, plan["service"], watch_seconds)
        bundle = incoming / "bundle"
        write_launcher(bundle, root, environment(root, incoming, plan))
        for cache in root.glob("current/engines/timings.*.cache"):  # TensorRT's timings speed up the next build
            (bundle / "engines").mkdir(exist_ok=True)
            shutil.copy(cache, bundle / "engines")
        with gated(bundle, service) as reports:
            (root / "releases").mkdir(exist_ok=True)
            release = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=root / "releases"))
            bundle.replace(release)
            return activate(root, release, service, incoming) | {"reports": reports}


def roll_back(root: Path, watch_seconds: float) -> Outcome:
    with staging(root) as scratch:
        release = (root / "previous").resolve()
        service = Service(root, None, watch_seconds)
        with gated(release, service) as reports:
            return activate(root, release, service, scratch) | {"reports": reports}


def activate(root: Path, release: Path, service: Service, scratch: Path) -> Outcome:
    """Switches to `release`. If that stops or blinds a service that was working, it switches back."""
    earlier = linked_releases(root)
    set_links(root, {"current": release.name, "previous": earlier["current"]}, scratch)
    try:
        note = service.start(scratch)
    except (Refusal, OSError) as error:
        if not service.was_working or not earlier["current"]:
            return {"code": 2, "message": f"Verified and switched, but {error}", "release": release.name}
        set_links(root, earlier, scratch)
        service.restore(scratch)
        message = f"Verified, but {error} The earlier release and source are restored."
        return {"code": 2, "message": message, "release": earlier["current"]}
    return {"code": 0, "message": f"Verified and switched. {note}".strip(), "release": release.name}


# Receiving a release.


@contextmanager
def staging(root: Path) -> Iterator[Path]:
    """An empty folder in `root`. Afterwards, it is gone, with whatever else of edge's is no longer used."""
    linked_releases(root)  # which refuses another program's links before anything changes
    folder = Path(tempfile.mkdtemp(prefix=".incoming-", dir=root))
    try:
        (folder / MARK).touch()
        discard_staging(root, keep=folder)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        discard_unused(root)


def copy_payload(payload: Path, folder: Path) -> None:
    """Takes only what the plan lists, since the user may have chosen to install beside it."""
    for name in ("plan.json", *read_plan(payload)["files"]):
        with suppress(FileNotFoundError):  # checked_plan names it
            shutil.copyfile(payload / name, place_for(name, folder))


def unpack(folder: Path) -> None:
    try:
        with tarfile.open(fileobj=sys.stdin.buffer, mode="r|") as archive:
            for member in archive:
                content = archive.extractfile(member)
                if content is None:
                    raise Refusal(f"{member.name} does not belong in a release.")
                with place_for(member.name, folder).open("wb") as file:
                    shutil.copyfileobj(content, file)
    except tarfile.TarError:
        raise Refusal("The copy was cut short. Deploy again.") from None


def place_for(name: str, folder: Path) -> Path:
    path = (folder / name).resolve()
    if folder not in path.parents:
        raise Refusal(f"{name} does not belong in a release.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def read_plan(folder: Path) -> dict[str, Any]:
    try:
        return json.loads((folder / "plan.json").read_bytes())
    except (OSError, ValueError):
        raise Refusal("The copy is incomplete. Deploy again.") from None


def checked_plan(folder: Path) -> dict[str, Any]:
    plan = read_plan(folder)
    for name, digest in plan["files"].items():
        path = folder / name
        if not path.is_file() or hashlib.sha256(path.read_bytes()).hexdigest() != digest:
            raise Refusal(f"{name} was damaged on its way. Deploy again.")
    return plan


def environment(root: Path, incoming: Path, plan: dict[str, Any]) -> Path | None:
    """The venv for this release. Each set of wheels has its own, so an upgrade cannot break the last release."""
    wheels = sorted(incoming.glob("wheels/*.whl"))
    if not wheels:
        return None
    digests = [plan["files"][f"wheels/{wheel.name}"] for wheel in wheels]
    venv = root / "venvs" / hashlib.sha256(repr((digests, sys.version)).encode()).hexdigest()[:16]
    if is_own_venv(venv):
        if (venv / "ready").exists():
            return venv
        shutil.rmtree(venv)  # from an install that was killed
    elif os.path.lexists(venv):
        raise not_ours(venv)
    venv.mkdir(parents=True)
    (venv / MARK).touch()
    # JetPack's Python has no ensurepip, so pip runs from its own wheel. TensorRT comes from the system.
    sharing = ["--system-site-packages"] if plan["needs_tensorrt"] else []
    run([sys.executable, "-m", "venv", "--without-pip", *sharing, venv])
    pip = next(wheel for wheel in wheels if wheel.name.startswith("pip-")) / "pip"
    options = ["--isolated", "--disable-pip-version-check", "--no-index", "--no-deps", "--ignore-installed"]
    options.append("--no-compile")  # the gate compiles the few modules that edge uses
    # By their names alone: pip would read a ";" in the folder's name as the start of a marker.
    run([venv / "bin/python", pip, "install", *options, *(wheel.name for wheel in wheels)], incoming / "wheels")
    os.sync()  # after a power cut, a venv must not be called ready unless it is whole
    (venv / "ready").touch()
    return venv


def write_launcher(bundle: Path, root: Path, venv: Path | None) -> None:
    """`edge` in a release runs the installation that verified it: its own, the last release's, or this Python's."""
    if venv is None and (root / "current/venv").exists():
        venv = (root / "current/venv").resolve()
    if venv:
        (bundle / "venv").symlink_to(venv)
    interpreter = str(venv / "bin/python") if venv else sys.executable
    if subprocess.run([interpreter, "-c", "import edge.cli"], cwd=bundle, capture_output=True).returncode:
        raise Refusal(f"edge is not installed for {interpreter}. Add --install, or give --python.")
    (bundle / "launch.py").write_text(LAUNCH)
    command = f'exec {shlex.quote(interpreter)} "$(dirname "$0")/launch.py" "$@"'
    (bundle / "edge").write_text(f"#!/bin/sh\n{command}\n")
    (bundle / "edge").chmod(0o755)


# The gate.


@contextmanager
def gated(release: Path, service: Service) -> Iterator[dict[str, str]]:
    """Yields the reports of a release that passes its gate, timed while the service is stopped."""
    if service.was_running:
        # Compiling takes minutes, so the sensor keeps running through it, and stops only for an accurate release.
        result = verify(release)
        if result.returncode == 3 and result.stdout and failed_checks(release) - SPEED_CHECKS:
            raise gate_failure(release)
    with service.paused():
        result = verify(release)
        if result.returncode not in (0, 3) or not result.stdout:
            raise Refusal(last_line(result))
        if result.returncode:
            raise gate_failure(release)
        yield read_reports(release)


def verify(release: Path) -> subprocess.CompletedProcess[str]:
    return attempt([release / "edge", "verify", "--json", release], release)


def read_reports(release: Path) -> dict[str, str]:
    return {name: (release / name).read_text("utf-8") for name in ("report.json", "report.html")}


def failed_checks(release: Path) -> set[str]:
    checks = json.loads((release / "report.json").read_bytes())["checks"]
    return {check["name"] for check in checks if not check["passed"]}


def gate_failure(release: Path) -> Refusal:
    return Refusal("It fails its gate on this device.", 3, reports=read_reports(release))


# What is edge's own in the folder.


def is_own_release(path: Path) -> bool:
    """A copy that the user made under another name is the user's."""
    has_own_name = RELEASE_NAME.fullmatch(path.name) and not path.is_symlink()
    return bool(has_own_name) and text_of(path / "launch.py") == LAUNCH


def is_own_venv(path: Path) -> bool:
    if not VENV_NAME.fullmatch(path.name) or path.is_symlink():
        return False
    is_from_before_marks = (path / "ready").is_file() and any(path.glob("lib/*/site-packages/cfgm_edge-*.dist-info"))
    return (path / MARK).is_file() or is_from_before_marks


def is_own_staging(path: Path) -> bool:
    if path.is_symlink() or not path.is_dir():
        return False
    if path.name != ".incoming":
        return (path / MARK).is_file()
    # Earlier releases of edge staged under this one name, with no mark.
    entries = {entry.name for entry in path.iterdir()}
    return entries <= {"bundle", "wheels", "install.py", "plan.json"} and bool(listed_files(path / "bundle"))


def listed_files(bundle: Path) -> list[str]:
    try:
        return list(json.loads(text_of(bundle / "manifest.json"))["files"])
    except (ValueError, KeyError, TypeError):
        return []


def linked_releases(root: Path) -> dict[str, str | None]:
    """The names of the releases that `current` and `previous` point to."""
    names: dict[str, str | None] = {}
    for link in (root / "current", root / "previous"):
        release = root / "releases" / link.resolve().name
        points_into_releases = link.is_symlink() and link.resolve() == release.resolve()
        was_deleted = RELEASE_NAME.fullmatch(release.name) and not release.exists()
        if points_into_releases and is_own_release(release):
            names[link.name] = release.name
        elif not os.path.lexists(link) or (points_into_releases and was_deleted):
            names[link.name] = None
        else:
            raise not_ours(link)
    return names


def set_links(root: Path, names: dict[str, str | None], scratch: Path) -> None:
    os.sync()  # after a power cut, a link must not name files that never reached the disk
    for link, release in names.items():
        if release:
            (scratch / link).symlink_to(f"releases/{release}")
            (scratch / link).replace(root / link)
        else:
            (root / link).unlink(missing_ok=True)


def discard_staging(root: Path, keep: Path) -> None:
    """Removes what killed installs left."""
    for path in root.glob(".incoming*"):
        if path != keep and is_own_staging(path):
            shutil.rmtree(path, ignore_errors=True)


def discard_unused(root: Path) -> None:
    linked = linked_releases(root)
    for release in root.glob("releases/*") if linked["current"] else ():
        if release.name not in linked.values() and is_own_release(release):
            discard_release(release)
    used = {(release / "venv").resolve() for release in root.glob("releases/*")}
    for venv in root.glob("venvs/*"):
        if venv.resolve() not in used and is_own_venv(venv):
            shutil.rmtree(venv, ignore_errors=True)


def discard_release(release: Path) -> None:
    """Leaves whatever the user saved in it, with the folders that hold it."""
    files = [release / name for name in listed_files(release)]
    files += [path for pattern in RELEASE_FILES for path in release.glob(pattern)]
    for path in files:
        with suppress(OSError):
            path.unlink()
    for folder in (release / "engines", release / "validation", release):
        with suppress(OSError):
            folder.rmdir()


# The service.


class Service:
    """The systemd unit that runs `current`. In its two files, edge rewrites one line each and keeps the user's."""

    def __init__(self, root: Path, source: str | None, watch_seconds: float) -> None:
        """Refuses a new `source` if setting it would replace something of the user's."""
        self._source, self._watch_seconds = source, watch_seconds
        self._unit, self._settings = root / SERVICE, root / "edge.toml"
        self._earlier_settings = text_of(self._settings)
        self._folder_line = f"WorkingDirectory={str(root).replace('%', '%%')}/"
        self._is_system = os.geteuid() == 0
        self._journalctl = ["journalctl", "--unit" if self._is_system else "--user-unit", SERVICE]
        self._is_paused = False

        has_own_unit = "\nExecStart=/bin/sh current/edge run current" in text_of(self._unit)
        state = self._state() if has_own_unit or source else {}
        loaded_unit = state.get("FragmentPath")
        is_name_taken = bool(loaded_unit) and self._folder_line not in text_of(Path(loaded_unit or "")).splitlines()
        self._is_installed = has_own_unit and not is_name_taken
        self.was_running = self._is_installed and state.get("ActiveState") == "active"
        self.was_working = self.was_running and not has_no_signal(self._journal("--lines=5"))
        self._may_be_running = self._is_installed and state.get("ActiveState") not in ("inactive", "failed")
        if not source:
            return
        if is_name_taken:
            raise Refusal(f"Another {SERVICE} is installed, from {loaded_unit}. Disable it, or use its --dir.")
        if os.path.lexists(self._unit) and not has_own_unit:
            raise not_ours(self._unit)
        has_own_settings = has_own_unit and len(SOURCE_LINE.findall(self._earlier_settings)) == 1
        if os.path.lexists(self._settings) and (not has_own_settings or self._settings.is_symlink()):
            raise not_ours(self._settings)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stops the service, and starts it again unless the block has."""
        self._is_paused = self._may_be_running
        try:
            if self._is_paused:
                run(self._systemctl("stop", SERVICE))
            yield
        finally:
            if self._is_paused:
                attempt(self._systemctl("start", SERVICE))

    def start(self, scratch: Path) -> str:
        """Starts it on the current release, if there is a service or one is asked for. Returns a note for the user."""
        if not self._source and not self._is_installed:
            return ""
        started = time.time()
        try:
            if self._source:
                self._configure(scratch)
            run(self._systemctl("restart", SERVICE))
        except (Refusal, OSError) as error:
            raise Refusal(f"the service did not start: {str(error).rstrip('.')}.") from None
        self._is_paused = False
        return self._watch(started)

    def restore(self, scratch: Path) -> None:
        if self._source and self._earlier_settings:
            replace_text(self._settings, self._earlier_settings, 0o600, scratch)
        attempt(self._systemctl("restart", SERVICE))
        self._is_paused = False

    def _configure(self, scratch: Path) -> None:
        unit = text_of(self._unit) or UNIT.format(
            boot_target="multi-user.target" if self._is_system else "default.target"
        )
        replace_text(self._unit, FOLDER_LINE.sub(lambda _: self._folder_line, unit), 0o644, scratch)
        # In a private file rather than on the command line, where every user could read a camera's password.
        source_line = f"sources = [{json.dumps(self._source, ensure_ascii=False)}]"
        settings = SOURCE_LINE.sub(lambda _: source_line, self._earlier_settings) or f"[run]\n{source_line}\n"
        replace_text(self._settings, settings, 0o600, scratch)
        run(self._systemctl("enable", self._unit))
        run(self._systemctl("daemon-reload"))
        if not self._is_system:
            run(["loginctl", "enable-linger"])  # or a user's service would wait for a login

    def _watch(self, started: float) -> str:
        """`systemctl restart` succeeds as soon as the process exists, so only watching it tells whether it works."""
        deadline = time.monotonic() + self._watch_seconds
        since_start = f"--since=@{started:.6f}"
        restarts = self._state().get("NRestarts")
        while True:
            time.sleep(min(0.25, self._watch_seconds))
            state = self._state()
            if state.get("SubState") in ("auto-restart", "failed") or state.get("NRestarts") != restarts:
                raise Refusal(f"the service does not stay up: {self._last_complaint(self._journal(since_start))}")
            if state.get("ActiveState") == "inactive":
                return "The service reached the end of its source, and has stopped."
            if time.monotonic() >= deadline:
                break
        lines = self._journal(since_start)
        if has_no_signal(lines):
            raise Refusal(f"the service gets no frames: {self._last_complaint(lines)}")
        return "The service is running."

    def _journal(self, selection: str) -> list[str]:
        return attempt([*self._journalctl, selection, "--output=cat"]).stdout.splitlines()

    def _last_complaint(self, journal: list[str]) -> str:
        complaints = [line.removeprefix("edge: ") for line in journal if line.startswith("edge: ")]
        return complaints[-1] if complaints else f"see `{' '.join(self._journalctl)}`."

    def _state(self) -> dict[str, str]:
        properties = "--property=ActiveState,SubState,NRestarts,FragmentPath"
        lines = attempt(self._systemctl("show", SERVICE, properties)).stdout.splitlines()
        return dict(line.split("=", 1) for line in lines if "=" in line)

    def _systemctl(self, *arguments: str | Path) -> list[str | Path]:
        return ["systemctl", *arguments] if self._is_system else ["systemctl", "--user", *arguments]


def has_no_signal(journal: list[str]) -> bool:
    """`edge run` waits for a camera that it cannot open, and says so in the state of its lines."""
    states = re.findall(r'"state": ?"(\w+)"', "\n".join(journal))
    return states[-1:] == ["no_signal"]


# Files and commands.


def text_of(path: Path) -> str:
    """The text of a file, or nothing if there is no such text file."""
    try:
        return path.read_text("utf-8") if path.is_file() else ""
    except (OSError, ValueError):
        return ""


def replace_text(path: Path, text: str, mode: int, scratch: Path) -> None:
    draft = scratch / path.name  # in a private folder
    with draft.open("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.chmod(mode)
    draft.replace(path)


def attempt(command: list[Any], folder: Path | None = None) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        return subprocess.CompletedProcess(command, 127, "", f"{command[0]} is not installed.")


def run(command: list[Any], folder: Path | None = None) -> None:
    result = attempt(command, folder)
    if result.returncode:
        raise Refusal(last_line(result))


def last_line(result: subprocess.CompletedProcess[str]) -> str:
    return (result.stderr.strip() or f"{result.args[0]} exited with {result.returncode}.").splitlines()[-1]


def carry_out(arguments: argparse.Namespace) -> Outcome:
    root = Path(arguments.folder).expanduser().resolve()
    if not str(root).isprintable():
        raise Refusal("The folder's name holds a control character. Give another.")
    if arguments.rollback and not (root / "previous").exists():
        raise Refusal("There is no previous release to go back to.")
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (root / ".lock").open("a") as lock:  # appending never changes a file that is there
        fcntl.flock(lock, fcntl.LOCK_EX)  # a second deployment waits its turn
        if arguments.rollback:
            return roll_back(root, arguments.watch)
        return install(root, None if arguments.stream else Path(__file__).resolve().parent, arguments.watch)


def main() -> None:
    parser = argparse.ArgumentParser(description="Installs the release that lies beside this file.")
    parser.add_argument("folder", nargs="?", default="~/edge", help="where releases live (default: ~/edge)")
    parser.add_argument("--rollback", action="store_true", help="go back to the previous release")
    parser.add_argument("--watch", type=float, default=WATCH_SECONDS, help="seconds that the service must stay up")
    parser.add_argument("--stream", action="store_true", help="read the release from stdin, and answer in JSON")
    arguments = parser.parse_args()
    for number in (signal.SIGTERM, signal.SIGHUP):  # so that a stopped service is started again
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        outcome = carry_out(arguments)
    except Refusal as refusal:
        outcome = refusal.outcome
    except OSError as error:
        outcome = Refusal(str(error)).outcome
    print("\n" + json.dumps(outcome) if arguments.stream else outcome["message"])
    sys.exit(outcome["code"])


if __name__ == "__main__":
    main()
