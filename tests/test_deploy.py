"""Deployment to a real OpenSSH server on loopback, and through archives."""

import getpass
import io
import json
import os
import shutil
import socket
import subprocess
import sys
import tarfile
import time
import zipfile
from pathlib import Path

import pytest
import tomli
from systemd_double import Systemd
from toy_models import tamper

from edge import catalog
from edge.deploy.release import Release
from edge.deploy.wheels import PROBE, Platform, download_wheels, own_wheel
from edge.targets import Target


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A folder whose `config` names the hosts "sensor", "twin" and, with no known key, "stranger"."""
    sshd, home = shutil.which("sshd", path="/usr/sbin") or pytest.skip("needs sshd"), tmp_path_factory.mktemp("ssh")
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", home / key], check=True)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    Systemd(home).install()
    (home / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {home}/host\nAuthorizedKeysFile {home}/user.pub\nStrictModes no\n"
        f'PidFile none\nForceCommand PATH={home}:/usr/bin:/bin exec sh -c "$SSH_ORIGINAL_COMMAND"\n'
    )
    (home / "known").write_text(f"known {(home / 'host.pub').read_text()}")
    (home / "config").write_text(
        f"Host sensor twin\nHostKeyAlias known\nHost *\nHostName 127.0.0.1\nPort {port}\nUser {getpass.getuser()}\n"
        f"IdentityFile {home}/user\nUserKnownHostsFile {home}/known\nStrictHostKeyChecking no\n"
    )
    daemon = subprocess.Popen([sshd, "-D", "-f", home / "sshd_config"])
    while subprocess.run(["ssh", "-q", "-F", home / "config", "sensor", "true"], stdin=subprocess.DEVNULL).returncode:
        assert daemon.poll() is None
        time.sleep(0.1)
    yield home
    daemon.terminate()


@pytest.fixture
def root(tmp_path):
    return tmp_path / "on the $(touch device) 100%; 'x'"


@pytest.fixture
def bundle(toy_bundle, tmp_path):
    return Path(shutil.copytree(toy_bundle, tmp_path / "bundle"))


@pytest.fixture
def picture(demo_data, tmp_path):
    return shutil.copy(demo_data / "images/scene3.png", tmp_path / '$HOME "%h" \\ é.png')


@pytest.fixture
def deploy(edge, server, root):
    def run(*arguments, code=0):
        options = ["--ssh-config", server / "config", "--dir", root, "--python", sys.executable]
        return edge("deploy", *options, *arguments, code=code)

    return run


def running_release(root, picture):
    """Its name, having seen it detect with no need to gate again."""
    command = [root / "current/edge", "run", root / "current", picture]
    result = subprocess.run(command, capture_output=True, text=True, check=True, cwd=root.parent)
    assert json.loads(result.stdout)["detections"] and not result.stderr
    return (root / "current").resolve().name


def spoiling(spoil):
    write = Release.write

    def spoiled(release, stream, files):
        write(release, buffer := io.BytesIO(), files)
        stream.write(spoil(buffer.getvalue()))

    return spoiled


def flaky_config(server, folder):
    """An ssh config whose connection dies after the installer has started, and before the release has arrived."""
    relay = "import socket, sys, os, select\ns = socket.create_connection(('127.0.0.1', sys.argv[1])); sent = 0\n"
    relay += "while sent < 48_000:\n for r in select.select([0, s], [], [])[0]:\n"
    relay += "  if r: os.write(1, s.recv(9999))\n  else: s.sendall(d := os.read(0, 9999)); sent += len(d)\n"
    (folder / "relay.py").write_text(relay)
    (folder / "flaky").write_text(f"ProxyCommand {sys.executable} {folder}/relay.py %p\nInclude {server}/config\n")
    return folder / "flaky"


def test_the_last_release_runs_on_after_every_kind_of_failure(deploy, server, bundle, root, picture, monkeypatch):
    assert "Verified and switched" in deploy(bundle, "sensor").out
    first, report = (root / "current").resolve().name, Path(f"{bundle}.reports/sensor/report.json")
    assert json.loads(report.read_text())["status"] == "verified"

    faults = {"cut short": lambda tar: tar[:20_000], "fp32.onnx was damaged": lambda tar: tar.replace(b"Conv", b"conv")}
    for message, spoil in faults.items():
        with monkeypatch.context() as patch:
            patch.setattr(Release, "write", spoiling(spoil))
            assert message in deploy(bundle, "sensor", code=2).out
    deploy(bundle, "sensor", "--ssh-config", flaky_config(server, root.parent), code=2)

    tamper(bundle, "fp32", lambda name, array: array * 0 if array.ndim == 4 else array)
    assert "fails its gate" in deploy(bundle, "sensor", code=3).out
    assert json.loads(report.read_text())["status"] == "failed" and running_release(root, picture) == first
    assert [path.name for path in (root / "releases").iterdir()] == [first] and not list(root.glob(".incoming*"))


def test_an_unknown_host_key_or_an_odd_name_is_refused(deploy, bundle, root):
    assert "host key is unknown" in deploy(bundle, "stranger", code=2).out
    assert "is not a host" in deploy(bundle, "--", "-oProxyCommand=false", code=2).error
    assert "no previous release" in deploy("--rollback", "sensor", code=2).out
    assert not root.exists()


def test_reports_and_archives_replace_nothing_of_the_users(deploy, bundle, root, tmp_path):
    theirs = Path(f"{bundle}.reports/sensor/report.html")
    theirs.parent.mkdir(parents=True)
    theirs.write_text("mine")
    assert "holds something else" in deploy(bundle, "sensor", code=2).error
    assert "--overwrite" in deploy(bundle, "--archive", theirs, code=2).error
    graph = (bundle / "model.fp32.onnx").read_bytes()
    assert "inside the bundle" in deploy(bundle, "--archive", bundle / "model.fp32.onnx", "--overwrite", code=2).error
    assert theirs.read_text() == "mine" and (bundle / "model.fp32.onnx").read_bytes() == graph and not root.exists()


def test_edges_own_wheel_is_repeatable_and_holds_no_weights(tmp_path_factory):
    first, second = (own_wheel(tmp_path_factory.mktemp("wheel")) for _ in range(2))
    assert first.read_bytes() == second.read_bytes()
    names = zipfile.ZipFile(first).namelist()
    assert {"edge/gate/page.html", "edge/catalog/targets/arm.toml"} <= set(names)
    assert not [name for name in names if name.endswith((".safetensors", ".pyc"))]


def test_pyproject_lists_every_package():
    project = Path(__file__).parents[1]
    listed = tomli.loads((project / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert {".".join(path.parent.relative_to(project).parts) for path in project.glob("edge/**/*.py")} <= set(listed)


@pytest.mark.slow
def test_two_deployments_take_turns_a_service_runs_and_rollback_returns(deploy, server, bundle, root, picture):
    assert deploy(bundle, "sensor", "twin", "--service", picture).out.count("Verified and switched") == 2
    second, first = ((root / link).resolve().name for link in ("current", "previous"))
    unit = dict(line.split("=", 1) for line in (root / "edge.service").read_text().splitlines() if "=" in line)
    assert unit["Restart"] == "on-failure" and unit["WantedBy"]
    assert unit["WorkingDirectory"] == f"{root}/".replace("%", "%%")
    assert Systemd(server).state["FragmentPath"] == f"{root}/edge.service"
    assert (root / "edge.toml").stat().st_mode & 0o077 == 0
    assert json.loads(subprocess.check_output(unit["ExecStart"].split(), cwd=root))["source"] == str(picture)

    deploy("--rollback", "sensor")
    assert running_release(root, picture) == first != second


@pytest.mark.slow
def test_install_and_archive_need_no_index_on_the_device(deploy, bundle, root, picture, tmp_path, device_python):
    deploy(bundle, "sensor", "--install", "--python", device_python)
    first = running_release(root, picture)
    packages = {path.name for path in (root / "current/venv").glob("lib/python3.10/site-packages/*")}
    assert {"edge", "openvino"} <= packages and not {"torch", "nncf", "onnx"} & packages

    platform = subprocess.check_output([device_python, "-c", PROBE], text=True).strip()
    deploy(bundle, "--archive", tmp_path / "stick.tar", "--platform", platform)
    with tarfile.open(tmp_path / "stick.tar") as archive:
        archive.extractall(tmp_path, filter="data")
    offline = os.environ | {"PIP_NO_INDEX": "1"}
    subprocess.run([device_python, tmp_path / "edge-release/install.py", root], check=True, env=offline)
    assert (root / "previous").resolve().name == first and len(list(root.glob("venvs/*"))) == 1

    deploy(bundle, "sensor", "--python", device_python)
    assert not (root / "releases" / first).exists()  # so the installer knows every file that a real release holds


@pytest.mark.slow
def test_jetpack_6_gets_wheels_for_its_cuda_and_its_numpy(tmp_path):
    wheels = download_wheels(tmp_path, catalog.load(Target, "targets", "jetson-orin"), Platform.parse("jetpack6"))
    versions = {wheel.name.split("-")[0]: wheel.name.split("-")[1] for wheel in wheels}
    assert versions["numpy"].startswith("1.26") and versions["cuda_bindings"].startswith("12.")
    assert all(wheel.stem.endswith(("aarch64", "any")) for wheel in wheels)
