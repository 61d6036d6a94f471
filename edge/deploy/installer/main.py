"""Installs a release, or goes back to the previous one."""

from __future__ import annotations

import argparse
import fcntl
import json
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from .folder import linked_releases, set_links, staging
from .gate import gated
from .payload import checked_plan, copy_payload, unpack
from .service import Service
from .system import Refusal
from .venvs import environment, write_launcher

Outcome = dict[str, Any]
WATCH_SECONDS = 15.0  # long enough for a Jetson to load its engine and open its camera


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


def carry_out(arguments: argparse.Namespace, payload: Path | None) -> Outcome:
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
        return install(root, payload, arguments.watch)


def main(payload: Path | None) -> None:
    """With no `payload` folder, it reads the release from standard input and answers in JSON."""
    parser = argparse.ArgumentParser(description="Installs the release that lies beside this file.")
    parser.add_argument("folder", nargs="?", default="~/edge", help="where releases live (default: ~/edge)")
    parser.add_argument("--rollback", action="store_true", help="go back to the previous release")
    parser.add_argument("--watch", type=float, default=WATCH_SECONDS, help="seconds that the service must stay up")
    arguments = parser.parse_args()
    for number in (signal.SIGTERM, signal.SIGHUP):  # so that a stopped service is started again
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        outcome = carry_out(arguments, payload)
    except Refusal as refusal:
        outcome = refusal.outcome
    except OSError as error:
        outcome = Refusal(str(error)).outcome
    print(outcome["message"] if payload else "\n" + json.dumps(outcome))
    sys.exit(outcome["code"])
