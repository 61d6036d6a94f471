"""`edge deploy` and `edge doctor`."""

import json as json_format
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit

from edge.cli import options
from edge.errors import EdgeError
from edge.progress import say

if TYPE_CHECKING:
    from edge.deploy.ssh import Outcome

DEVICE, SERVICE, ARCHIVE = "The device", "The service", "Without a network"


def deploy(
    bundle: Annotated[str, Argument(help="A folder that `edge build` wrote. --rollback needs none.")],
    hosts: Annotated[list[str] | None, Argument(metavar="HOST...", help="As ssh names them.")] = None,
    folder: Annotated[str, options.option(DEVICE, "Where releases live on the device.", "--dir")] = "~/edge",
    install: Annotated[
        bool, options.option(DEVICE, "Take edge and its wheels along; needs no network there.", "--install")
    ] = False,
    python: Annotated[str, options.option(DEVICE, "The device's Python.")] = "python3",
    ssh_config: Annotated[Path | None, options.option(DEVICE, "An ssh config file in place of your own.")] = None,
    rollback: Annotated[bool, options.option(DEVICE, "Go back to the previous release.", "--rollback")] = False,
    allow_demo: Annotated[
        bool, options.option(DEVICE, "Take a bundle that was built on demo data.", "--allow-demo")
    ] = False,
    service: Annotated[
        str | None, options.option(SERVICE, "Run on this source from boot, under systemd.", metavar="SOURCE")
    ] = None,
    watch: Annotated[
        float | None,
        options.option(SERVICE, "How long the service must stay up. [default: 15]", metavar="SECONDS", min=0, max=3600),
    ] = None,
    archive: Annotated[Path | None, options.option(ARCHIVE, "Write the release and its wheels to a tar file.")] = None,
    platform: Annotated[
        str | None, options.option(ARCHIVE, "jetpack6, jetpack7, debian12-arm, debian13-arm or MACHINE:PYTHON:GLIBC.")
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Copy a bundle to devices, verify it there, and only then make it current."""
    from edge.deploy.release import ARCHIVE_FOLDER, Release
    from edge.deploy.reports import DeviceReports
    from edge.deploy.ssh import Deployment
    from edge.deploy.wheels import archive_platform

    hosts = hosts or []
    if rollback and not (Path(bundle) / "manifest.json").exists():
        hosts = [bundle, *hosts]
    if not hosts and (rollback or not archive):
        raise EdgeError("Name at least one host, or give --archive.")
    release = None if rollback else Release(Path(bundle), service, allow_demo)
    if release and archive:
        release.write_archive(archive, archive_platform(platform, release.bundle.manifest.target), overwrite)
        say(f"Wrote {archive}. On the device, unpack it with tar and run: python3 {ARCHIVE_FOLDER}/install.py")
    if not hosts:
        return

    reports = DeviceReports(release.bundle.folder, hosts) if release else None
    outcomes = Deployment(release, folder, python, install, ssh_config, watch).to_all(hosts)
    _print_outcomes(outcomes)
    if reports and any(outcome.reports for outcome in outcomes.values()):
        for host, outcome in outcomes.items():
            reports.save(host, outcome.reports)
        say(f"The devices' reports are in {reports.folder}.")
    raise Exit(max(outcome.code for outcome in outcomes.values()))


def _print_outcomes(outcomes: "dict[str, Outcome]") -> None:
    from edge.gate.terminal import print_table

    rows = []
    for host, outcome in outcomes.items():
        report = json_format.loads(outcome.reports.get("report.json", "{}"))
        fps = f"{report['speed']['end_to_end']['fps']:.1f}" if report else ""
        rows.append([host, outcome.message, outcome.release, report.get("precision", "").upper(), fps])
    print_table(["Host", "Result", "Release", "Engine", "FPS"], rows, text_columns=4)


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
