"""Deployment to a real OpenSSH server on loopback."""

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
from pathlib import Path

import pytest
import tomli
from toy_models import ruin_scales, tamper

from edge.deploy.release import Release
from edge.deploy.wheels import PROBE


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A folder whose `config` names the hosts "sensor", "twin" and, with no known key, "stranger"."""
    sshd, home = shutil.which("sshd", path="/usr/sbin") or pytest.skip("needs sshd"), tmp_path_factory.mktemp("ssh")
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", home / key], check=True)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    for tool in ("systemctl", "loginctl"):  # which only note their arguments
        (home / tool).write_text(f'#!/bin/sh\necho "$@" >> {home}/calls\n')
        (home / tool).chmod(0o755)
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
def deploy(edge, server, root, device_python):
    def run(*arguments, code=0):
        return edge(
            "deploy", "--ssh-config", server / "config", "--dir", root, "--python", device_python, *arguments, code=code
        )

    return run


def running_release(root, demo_data):
    """Its name, having seen it detect with no need to gate again."""
    command = [root / "current/edge", "run", root / "current", demo_data / "images/scene3.png"]
    result = subprocess.run(command, capture_output=True, text=True, check=True, cwd=root.parent)
    assert json.loads(result.stdout)["detections"] and not result.stderr
    return (root / "current").resolve().name


def cut_short(write):
    def spoiled(release, stream, files):
        write(release, buffer := io.BytesIO(), files)
        stream.write(buffer.getvalue()[:300_000])

    return spoiled


def corrupted(write):
    def spoiled(release, stream, files):
        write(release, buffer := io.BytesIO(), files)
        stream.write(buffer.getvalue().replace(b"QuantizeLinear", b"QuantizeLineaR", 1))

    return spoiled


def test_the_previous_release_runs_on_after_every_kind_of_failure(deploy, bundle, root, demo_data, monkeypatch):
    assert "Verified and switched" in deploy(bundle, "sensor").out
    first, report = running_release(root, demo_data), Path(f"{bundle}.reports/sensor/report.json")
    assert json.loads(report.read_text())["status"] == "verified"

    for spoil, message in ((cut_short, "cut short"), (corrupted, "model.int8.onnx was damaged")):
        with monkeypatch.context() as patch:
            patch.setattr(Release, "write", spoil(Release.write))
            assert message in deploy(bundle, "sensor", code=2).out
        assert running_release(root, demo_data) == first

    tamper(bundle, "int8", ruin_scales)
    assert "fails its gate" in deploy(bundle, "sensor", code=3).out
    assert json.loads(report.read_text())["status"] == "failed" and running_release(root, demo_data) == first
    assert [path.name for path in (root / "releases").iterdir()] == [first]


def test_a_connection_that_dies_mid_copy_changes_nothing(deploy, server, bundle, root, demo_data, tmp_path):
    deploy(bundle, "sensor")
    first = running_release(root, demo_data)
    relay = "import socket, sys, os, select\ns = socket.create_connection(('127.0.0.1', sys.argv[1])); sent = 0\n"
    relay += "while sent < 200_000:\n for r in select.select([0, s], [], [])[0]:\n"
    relay += "  if r: os.write(1, s.recv(9999))\n  else: s.sendall(d := os.read(0, 9999)); sent += len(d)\n"
    (tmp_path / "relay.py").write_text(relay)
    (tmp_path / "flaky").write_text(f"ProxyCommand {sys.executable} {tmp_path}/relay.py %p\nInclude {server}/config\n")
    deploy(bundle, "sensor", "--ssh-config", tmp_path / "flaky", code=2)
    assert running_release(root, demo_data) == first


def test_two_deployments_at_once_take_turns_and_rollback_returns_to_the_first(deploy, bundle, root, demo_data):
    assert deploy(bundle, "sensor", "twin").out.count("Verified and switched") == 2
    second, first = running_release(root, demo_data), (root / "previous").resolve().name
    deploy("--rollback", "sensor")
    assert running_release(root, demo_data) == first != second


def test_an_unknown_host_key_or_an_odd_name_is_refused(deploy, bundle, root):
    assert "host key is unknown" in deploy(bundle, "stranger", code=2).out
    assert "is not a host" in deploy(bundle, "--", "-oProxyCommand=false", code=2).error
    assert not root.exists()
    assert "no previous release" in deploy("--rollback", "sensor", code=2).out


def test_a_service_starts_at_boot_restarts_and_keeps_its_source_as_private_text(deploy, server, bundle, root, picture):
    deploy(bundle, "sensor", "--service", picture)
    unit = dict(line.split("=", 1) for line in (root / "edge.service").read_text().splitlines() if "=" in line)
    assert (
        unit["Restart"] == "on-failure"
        and unit["WantedBy"]
        and unit["WorkingDirectory"] == f"{root}/".replace("%", "%%")
    )
    assert tomli.loads((root / "edge.toml").read_text())["run"]["sources"] == [str(picture)]
    assert (root / "edge.toml").stat().st_mode & 0o077 == 0
    calls = (server / "calls").read_text()
    assert f"enable {root}/edge.service" in calls and "restart edge.service" in calls
    assert json.loads(subprocess.check_output(unit["ExecStart"].split(), cwd=root))["source"] == str(picture)


@pytest.fixture
def picture(demo_data, tmp_path):
    return shutil.copy(demo_data / "images/scene3.png", tmp_path / '$HOME "%h" \\ é.png')


def test_install_and_archive_need_no_index_on_the_device(deploy, bundle, root, demo_data, tmp_path, device_python):
    deploy(bundle, "sensor", "--install")
    running_release(root, demo_data)
    packages = {path.name for path in (root / "current/venv").glob("lib/python3.10/site-packages/*")}
    assert {"edge", "openvino"} <= packages and not {"torch", "nncf", "onnx"} & packages

    platform = subprocess.check_output([device_python, "-c", PROBE], text=True).strip()
    deploy(bundle, "--archive", tmp_path / "stick.tar", "--platform", platform)
    with tarfile.open(tmp_path / "stick.tar") as archive:
        archive.extractall(tmp_path, filter="data")
    offline = os.environ | {"PIP_NO_INDEX": "1"}
    subprocess.run([device_python, tmp_path / "edge-release/install.py", root], check=True, env=offline)
    assert running_release(root, demo_data) != (root / "previous").resolve().name
