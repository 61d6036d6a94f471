"""What travels to a device: a bundle, the installer, and perhaps wheels."""

import io
import itertools
import json
import os
import tarfile
import threading
from pathlib import Path
from typing import IO

from edge.bundle.folder import MANIFEST, REPORT, Bundle
from edge.data.unlabelled import scratch_folder
from edge.deploy.wheels import Platform, download_wheels
from edge.errors import EdgeError, GateFailed
from edge.files import file_digest, replacing
from edge.progress import say

ARCHIVE_FOLDER = "edge-release"


def installer_files() -> dict[str, Path]:
    """The installer and the script that starts it, by their names in an archive."""
    here = Path(__file__).parent
    modules = {f"installer/{path.name}": path for path in sorted(here.glob("installer/*.py"))}
    return modules | {"install.py": here / "install.py"}


class Release:
    def __init__(self, folder: Path, service: str | None, allow_demo: bool) -> None:
        self.bundle, self._service = Bundle(folder), service
        self._wheels: dict[Platform, list[Path]] = {}
        self._downloading = threading.Lock()
        self.bundle.check_files()
        if self.bundle.manifest.data.kind == "demo" and not allow_demo:
            raise EdgeError(f"{folder} was built on demo data. Build it with --data, or add --allow-demo.")
        if self.bundle.last_report()["status"] == "failed":
            raise GateFailed(f"{folder} failed its gate. See its {REPORT}, and build it again.")
        if service is not None and not (service.strip() and service.isprintable()):
            raise EdgeError("--service is empty or holds a control character. Give one camera, URL or file.")

    def files(self, platform: Platform | None) -> dict[str, Path]:
        """With wheels, if `platform` says for what. Engines stay behind: the device makes its own."""
        names = [MANIFEST, *self.bundle.manifest.files]
        files = {f"bundle/{name}": self.bundle.folder / name for name in names}
        if platform is None:
            return files
        with self._downloading:
            if platform not in self._wheels:
                say(f"Fetching wheels for {platform}.")
                self._wheels[platform] = download_wheels(scratch_folder(), self.bundle.manifest.target, platform)
        return files | {f"wheels/{wheel.name}": wheel for wheel in self._wheels[platform]}

    def write(self, stream: IO[bytes], files: dict[str, Path], prefix: str = "") -> None:
        plan = {
            "files": {name: file_digest(path) for name, path in files.items()},
            "service": self._service,
            "needs_tensorrt": self.bundle.manifest.target.system_runtime,
        }
        contents = ((name, path.read_bytes()) for name, path in files.items())
        with tarfile.open(fileobj=stream, mode="w|") as archive:
            for name, content in itertools.chain(contents, [("plan.json", json.dumps(plan).encode())]):
                entry = tarfile.TarInfo(prefix + name)
                entry.size, entry.mode = len(content), 0o600
                archive.addfile(entry, io.BytesIO(content))

    def write_archive(self, path: Path, platform: Platform, overwrite: bool) -> None:
        if path.resolve().is_relative_to(self.bundle.folder):
            raise EdgeError(f"{path} is inside the bundle. Give --archive a place outside it.")
        if os.path.lexists(path) and not overwrite:
            raise EdgeError(f"{path} exists. Give --archive another name, or add --overwrite.")
        files = self.files(platform) | installer_files()
        with replacing(path) as draft, draft.open("wb") as stream:
            draft.chmod(0o600)  # it holds the user's frames, and perhaps a camera's password
            self.write(stream, files, f"{ARCHIVE_FOLDER}/")
