"""Keeps the reports that come back from devices, in `<bundle>.reports/<host>/`."""

import json
from pathlib import Path
from urllib.parse import quote

from edge.bundle.folder import MANIFEST, PAGE, REPORT
from edge.errors import EdgeError
from edge.files import write_whole


class DeviceReports:
    def __init__(self, bundle: Path, hosts: list[str]) -> None:
        """Refuses, before any device changes, a place where a report would replace something of the user's."""
        self.folder = Path(f"{bundle}.reports")
        for host in hosts:
            folder = self._folder_of(host)
            is_taken = (folder / REPORT).exists() or (folder / PAGE).exists()
            if self.folder.is_file() or folder.is_file() or (is_taken and not _holds_device_report(folder)):
                raise EdgeError(f"{folder} is where {host}'s report goes, and holds something else. Move it.")

    def save(self, host: str, reports: dict[str, str]) -> None:
        folder = self._folder_of(host)
        for name in (REPORT, PAGE):
            if name not in reports:
                continue
            if not (folder / ".gitignore").exists():
                write_whole(folder / ".gitignore", "# Reports show your imagery.\n*\n")
            write_whole(folder / name, reports[name])

    def _folder_of(self, host: str) -> Path:
        return self.folder / quote(host, safe="@")


def _holds_device_report(folder: Path) -> bool:
    try:
        keys = set(json.loads((folder / REPORT).read_bytes()))
    except (OSError, ValueError, TypeError):
        return False
    return {"status", "checks", "candidates"} <= keys and not (folder / MANIFEST).exists()
