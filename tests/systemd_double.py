"""Stands in for systemctl, loginctl and journalctl. Its state is a file in the folder that `install` fills.

By its source, the service dies (/dev/metadata), waits (/dev/missing), ends well (a picture) or runs on.
"""

import json
import sys
from pathlib import Path

COMPLAINTS = {"/dev/metadata": "It gives no pictures.", "/dev/missing": "It does not exist. Trying again."}


class Systemd:
    def __init__(self, folder):
        self.folder = folder

    def install(self):
        """Returns the folder, to go first on PATH."""
        self.folder.mkdir(exist_ok=True)
        for tool in ("systemctl", "loginctl", "journalctl"):
            (self.folder / tool).write_text(
                f'#!/bin/sh\nexec {sys.executable} -IS {__file__} {self.folder} {tool} "$@"\n'
            )
            (self.folder / tool).chmod(0o755)
        (self.folder / "state").write_text(json.dumps({"ActiveState": "inactive", "FragmentPath": "", "NRestarts": 0}))
        (self.folder / "calls").write_text("")
        return self.folder

    @property
    def state(self):
        return json.loads((self.folder / "state").read_text())

    @property
    def calls(self):
        """The verbs that have changed the service."""
        return (self.folder / "calls").read_text().split()

    def set(self, **properties):
        (self.folder / "state").write_text(json.dumps(self.state | properties))

    def systemctl(self, verb, *arguments):
        if verb == "show":
            print(*(f"{key}={value}" for key, value in self.state.items()), sep="\n")
            if self.state.get("is_doomed"):  # as with systemd, the first look after a start finds it running
                self.set(ActiveState="activating", SubState="auto-restart")
            return
        (self.folder / "calls").write_text(" ".join([*self.calls, verb]))
        if verb == "enable":
            self.set(FragmentPath=arguments[0])
        elif verb == "stop":
            self.set(ActiveState="inactive", SubState="dead", is_doomed=False)
        elif verb in ("start", "restart"):
            self.set(ActiveState="active", SubState="running", is_doomed="/dev/metadata" in self._settings())
            if ".png" in self._settings():
                self.set(ActiveState="inactive", SubState="dead")

    def journalctl(self):
        print("Started edge.service.")
        for source, complaint in COMPLAINTS.items():
            if source in self._settings():
                print(f"edge: {complaint}")
        print(json.dumps({"state": "no_signal" if "/dev/missing" in self._settings() else "ok"}))

    def _settings(self):
        return Path(self.state["FragmentPath"]).with_name("edge.toml").read_text()


if __name__ == "__main__":
    folder, tool, *arguments = (argument for argument in sys.argv[1:] if argument != "--user")
    if tool == "systemctl":
        Systemd(Path(folder)).systemctl(*arguments)
    elif tool == "journalctl":
        Systemd(Path(folder)).journalctl()
