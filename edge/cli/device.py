"""`edge deploy` and `edge doctor`."""

import json as json_format
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from edge.cli import options
from edge.errors import EdgeError
from edge.progress import say


def deploy(
    bundle: Annotated[str, Argument(help="A folder that `edge build` wrote. --rollback needs none.")],
    hosts: Annotated[list[str] | None, Argument(metavar="HOST...", help="As ssh names them.")] = None,
    folder: Annotated[str, Option("--dir", help="Where releases live on the device.")] = "~/edge",
    install: Annotated[
        bool, Option("--install", help="Take edge and its wheels along; needs no network there.")
    ] = False,
    python: Annotated[str, Option(help="The device's Python.")] = "python3",
    service: Annotated[
        str | None, Option(metavar="SOURCE", help="Run on this source from boot, under systemd.")
    ] = None,
    rollback: Annotated[bool, Option("--rollback", help="Go back to the previous release.")] = False,
    archive: Annotated[Path | None, Option(help="Write the release and its wheels to a tar file.")] = None,
    platform: Annotated[str | None, Option(help="For --archive: jetpack6, jetpack7 or MACHINE:PYTHON:GLIBC.")] = None,
    allow_demo: Annotated[bool, Option("--allow-demo", help="Take a bundle that was built on demo data.")] = False,
    ssh_config: Annotated[Path | None, Option(help="An ssh config file, in place of your usual one.")] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Copy a bundle to devices, verify it there, and only then make it current."""
    from edge.deploy.release import ARCHIVE_FOLDER, Release
    from edge.deploy.ssh import Deployment
    from edge.deploy.wheels import archive_platform
    from edge.gate.terminal import print_table

    hosts = hosts or []
    if rollback and not (Path(bundle) / "manifest.json").exists():
        hosts = [bundle, *hosts]
    release = None if rollback else Release(Path(bundle), service, allow_demo)
    if release and archive:
        if archive.exists() and not overwrite:
            raise EdgeError(f"{archive} exists. Give --archive another name, or add --overwrite.")
        release.write_archive(archive, archive_platform(platform, release.bundle.manifest.target))
        say(f"Wrote {archive}. On the device, unpack it with tar and run: python3 {ARCHIVE_FOLDER}/install.py")
    elif not hosts:
        raise EdgeError("Name at least one host, or give --archive.")
    if not hosts:
        return

    outcomes = Deployment(release, folder, python, install, ssh_config).to_all(hosts)
    rows, reports = [], Path(f"{release.bundle.folder}.reports") if release else None
    for host, outcome in outcomes.items():
        report = json_format.loads(outcome.reports.get("report.json", "{}"))
        fps = f"{report['speed']['end_to_end']['fps']:.1f}" if report else ""
        rows.append([host, outcome.message, outcome.release, report.get("precision", "").upper(), fps])
        if reports:
            outcome.save_reports(reports, host)
    print_table(["Host", "Result", "Release", "Engine", "FPS"], rows, text_columns=4)
    if reports and any(outcome.reports for outcome in outcomes.values()):
        say(f"The devices' reports are in {reports}.")
    raise Exit(max(outcome.code for outcome in outcomes.values()))


def doctor(json: options.Json = False) -> None:
    """Show what this machine can build and run, and how to get the rest."""
    from edge.device.board import Board
    from edge.device.doctor import examine
    from edge.gate.terminal import print_table

    findings = examine(Board())
    if json:
        print(json_format.dumps([finding._asdict() for finding in findings]))
    else:
        print_table(["", "Found", "Fix (run pip in edge's folder)"], findings, text_columns=3)
