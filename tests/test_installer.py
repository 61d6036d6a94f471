"""What the installer deletes, replaces, stops and starts. A stand-in for `edge verify` keeps these tests quick."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import tomli
from systemd_double import COMPLAINTS, Systemd

from edge.deploy.installer import main as installer
from edge.deploy.installer.folder import MARK, is_own_venv
from edge.deploy.installer.system import Refusal
from edge.deploy.installer.venvs import environment
from edge.deploy.release import installer_files

# It fails the checks that the bundle names, and min_fps too while the service takes its share of the processor.
VERIFY = """
import json, os, pathlib, sys
def main():
    bundle = pathlib.Path(sys.argv[-1])
    failed = (bundle / "model.int8.onnx").read_text().split()
    failed += ["min_fps"] * ('"active"' in pathlib.Path(os.environ["SERVICE_STATE"]).read_text())
    report = json.dumps({"checks": [{"name": name, "passed": False} for name in failed]})
    (bundle / "engines").mkdir(exist_ok=True)
    for name in ("report.json", "report.html", "engines/int8.a.b.engine", "engines/verified.a.json"):
        (bundle / name).write_text(report)
    print(report)
    sys.exit(3 if failed else 0)
"""
OLD_RELEASE, OLD_VENV = "releases/20260101-120000-ab_de123", "venvs/0123456789abcdef"
MANIFEST = json.dumps({"files": {"model.int8.onnx": "", "validation/test0.npz": ""}})


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def contents(root):
    """Every file's text and every link's target."""
    paths = (path for path in root.rglob("*") if path.is_symlink() or path.is_file())
    return {str(path.relative_to(root)): path.readlink() if path.is_symlink() else path.read_text() for path in paths}


@pytest.fixture
def root(tmp_path):
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


@pytest.fixture
def systemd(tmp_path):
    return Systemd(tmp_path / "systemd")


@pytest.fixture
def install(tmp_path, root, systemd, monkeypatch):
    """Installs a release that fails the `failing` checks, as `install.py` does, and returns the outcome."""
    library = write(tmp_path / "library", {"edge/__init__.py": "", "edge/cli/main.py": VERIFY})
    monkeypatch.setenv("PYTHONPATH", str(library))
    monkeypatch.setenv("PATH", f"{systemd.install()}:{os.environ['PATH']}")
    monkeypatch.setenv("SERVICE_STATE", str(systemd.folder / "state"))
    monkeypatch.setattr(os, "sync", lambda: None)

    def run(failing="", source=None):
        try:
            return installer.install(root, payload(tmp_path, failing, source), watch_seconds=0.01)
        except Refusal as refusal:
            return refusal.outcome

    return run


def payload(parent, failing="", source=None):
    files = {"bundle/manifest.json": MANIFEST, "bundle/model.int8.onnx": failing, "bundle/validation/test0.npz": ""}
    digests = {name: hashlib.sha256(text.encode()).hexdigest() for name, text in files.items()}
    plan = json.dumps({"files": digests, "service": source, "needs_tensorrt": False})
    return write(Path(tempfile.mkdtemp(dir=parent)), files | {"plan.json": plan})


def source_of(root):
    return tomli.loads((root / "edge.toml").read_text())["run"]["sources"]


def test_the_users_files_outlive_installs_refusals_and_rollbacks(install, root, tmp_path):
    write(tmp_path, {"elsewhere/pyvenv.cfg": "x", f"elsewhere/{MARK}": ""})
    theirs = {
        "venvs/project/pyvenv.cfg": "home = /usr",
        "venvs/fedcba9876543210/pyvenv.cfg": "home = /usr",
        "venvs/fedcba9876543210/ready": "",
        "releases/v1/manifest.json": MANIFEST,
        "releases/20250101-000000-abcdefgh/manifest.json": MANIFEST,
        "releases/notes.txt": "notes",
        ".incoming/letter.txt": "letter",
        ".incoming-mail/letter.txt": "letter",
        ".lock": "1234",
        ".current": "x",
        ".previous": "x",
        "edge.toml": "[build]",
        "edge.service": "[Service]",
    }
    write(root, theirs)
    (root / "venvs/aaaaaaaaaaaaaaaa").symlink_to(tmp_path / "elsewhere")
    before = contents(root)
    assert install("miou")["code"] == 3 and contents(root) == before

    script = (
        write(payload(tmp_path), {name: path.read_text() for name, path in installer_files().items()}) / "install.py"
    )
    for arguments in ([], [], [], ["--rollback"]):
        subprocess.run([sys.executable, script, root, *arguments], check=True, capture_output=True)
    assert before.items() <= contents(root).items() and (tmp_path / "elsewhere/pyvenv.cfg").exists()
    assert len(list(root.glob("releases/*/launch.py"))) == 2 and len(list(root.glob(".incoming*"))) == 2


@pytest.mark.parametrize("name", ["current", "previous"])
@pytest.mark.parametrize("kind", ["file", "folder", "link", "dangling link"])
def test_another_programs_current_or_previous_is_refused_and_kept(install, root, name, kind):
    write(root, {"releases/20250101/manifest.json": MANIFEST})
    if kind.endswith("link"):
        (root / name).symlink_to("releases/20250101" if kind == "link" else "releases/gone")
    else:
        write(root, {name if kind == "file" else f"{name}/draft.txt": "mine"})
    before = contents(root)
    assert f"{root / name} was not made by edge" in install()["message"]
    assert contents(root) == before


@pytest.mark.parametrize(
    "theirs", [{"edge.toml": '[run]\nsources = ["a.mp4"]\n'}, {"edge.service": "[Service]\nExecStart=/bin/true\n"}]
)
def test_a_service_does_not_replace_the_users_settings_or_unit(install, root, systemd, theirs):
    write(root, theirs)
    assert "was not made by edge" in install(source="/dev/video0")["message"]
    assert contents(root) == theirs and not systemd.calls


def test_another_service_of_the_same_name_is_left_alone(install, root, systemd, tmp_path):
    install(source="/dev/video0")
    systemd.set(FragmentPath=str(write(tmp_path, {"other.service": "WorkingDirectory=/srv/\n"}) / "other.service"))
    calls = systemd.calls
    assert "Another edge.service" in install(source="/dev/video1")["message"]
    install()
    assert systemd.calls == calls and source_of(root) == ["/dev/video0"]


def test_a_new_source_keeps_the_users_edits_to_the_settings_and_the_unit(install, root):
    install(source="/dev/video0")
    for name, line in (("edge.toml", "threshold = 0.7\n"), ("edge.service", "Alias=sensor.service\n")):
        (root / name).write_text((root / name).read_text() + line)
    assert install(source='rtsp://a:"\\1"@camera/é')["code"] == 0
    assert tomli.loads((root / "edge.toml").read_text())["run"] == {
        "sources": ['rtsp://a:"\\1"@camera/é'],
        "threshold": 0.7,
    }
    assert "Alias=sensor.service" in (root / "edge.service").read_text()


def test_what_the_user_saved_in_a_release_or_copied_from_one_is_kept(install, root):
    first = root / "releases" / install()["release"]
    write(first, {"masks/0001.png": "mask", "engines/mine.engine": "engine"})
    (first / "venv").symlink_to(write(root / OLD_VENV, {MARK: ""}))
    copy = contents(shutil.copytree(first, root / "releases/known-good", symlinks=True))
    (first / "venv").unlink()
    install(), install()
    assert contents(first) == {"masks/0001.png": "mask", "engines/mine.engine": "engine"}
    assert contents(root / "releases/known-good") == copy and (root / OLD_VENV).exists()


def test_an_installation_from_before_the_marks_is_upgraded_and_cleaned_up(install, root):
    release = {"manifest.json": MANIFEST, "model.int8.onnx": "", "edge": "", "report.json": "{}"}
    write(root / OLD_RELEASE, release | {"launch.py": "from edge.cli.main import main\n\nmain()\n"})
    write(
        root / OLD_VENV, {"pyvenv.cfg": "", "ready": "", "lib/python3.10/site-packages/cfgm_edge-0.3.dist-info/a": ""}
    )
    write(root, {".incoming/bundle/manifest.json": MANIFEST, ".incoming/install.py": ""})
    (root / "current").symlink_to(OLD_RELEASE)
    second = install()["release"]
    assert (root / "previous").readlink() == Path(OLD_RELEASE)
    third = install()["release"]
    assert {path.name for path in root.glob("*/*") if path.parent.name in ("releases", "venvs")} == {second, third}
    assert {path.name for path in root.iterdir()} == {"current", "previous", "releases", "venvs"}


def test_a_folder_in_the_place_of_a_venv_is_not_cleared(root, tmp_path):
    incoming = write(tmp_path / "incoming", {"wheels/pip-1.whl": "not a wheel"})
    plan = {"files": {"wheels/pip-1.whl": "digest"}, "needs_tensorrt": False}
    with pytest.raises(Refusal):  # which leaves a half-made venv
        environment(root, incoming, plan)
    (venv,) = root.glob("venvs/*")
    assert is_own_venv(venv)
    shutil.rmtree(venv)
    write(venv, {"thesis.tex": "mine"})
    with pytest.raises(Refusal, match="was not made by edge"):
        environment(root, incoming, plan)
    assert contents(venv) == {"thesis.tex": "mine"}


def test_an_archive_installs_into_its_own_folder(install, tmp_path):
    folder = payload(tmp_path)
    before = contents(folder)
    assert installer.install(folder, folder, 0)["code"] == 0
    assert before.items() <= contents(folder).items()


@pytest.mark.parametrize(
    ("source", "fault"), [("/dev/metadata", "does not stay up"), ("/dev/missing", "gets no frames")]
)
def test_a_service_that_fails_is_reported_and_never_replaces_one_that_works(install, root, systemd, source, fault):
    for _ in range(2):  # the second time, there is a service, but none worth going back to
        outcome = install(source=source)
        assert outcome["code"] == 2 and outcome["message"].endswith(f"{fault}: {COMPLAINTS[source]}")
    assert install(source="/dev/video0")["message"].endswith("The service is running.")

    before = contents(root)
    outcome = install(source=source)
    assert outcome["code"] == 2 and COMPLAINTS[source] in outcome["message"] and "restored" in outcome["message"]
    assert contents(root) == before and systemd.state["ActiveState"] == "active"


def test_a_service_that_finishes_its_file_is_no_failure(install):
    outcome = install(source="frame.png")
    assert outcome["code"] == 0 and "reached the end of its source" in outcome["message"]


def test_upgrades_and_rollbacks_are_timed_with_the_service_stopped(install, root, systemd):
    first = install(source="/dev/video0")["release"]
    assert install()["code"] == 0 and systemd.calls[-2:] == ["stop", "restart"]
    assert installer.roll_back(root, 0)["release"] == first and systemd.state["ActiveState"] == "active"

    assert install("min_fps")["code"] == 3 and systemd.calls[-2:] == ["stop", "start"]
    calls = systemd.calls
    assert install("miou")["code"] == 3 and systemd.calls == calls  # an inaccurate release never stops the sensor
    assert (root / "current").resolve().name == first and systemd.state["ActiveState"] == "active"
