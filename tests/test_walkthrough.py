"""The commands of docs/walkthrough.md, as they stand there."""

import re
import shlex
from pathlib import Path

import pytest
from test_deploy import deploy, root, server  # noqa: F401

from edge.data.demo import demo_clip, write_demo_clip

PAGE = Path(__file__).parents[1] / "docs/walkthrough.md"
# No Jetson, camera or ten minutes are at hand. Other tests cover --install.
STAND_INS = {
    "jetson-orin": "cpu",
    "--minutes 10": "--steps 4",
    "my-orin --install": "sensor",
    "/dev/video0": "my-clips/test/clip3.mkv",
}


@pytest.mark.slow
def test_the_walk_through_ends_with_a_service_that_tracks(edge, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    for number, role in enumerate(("train", "train", "val", "test")):
        write_demo_clip(tmp_path / f"my-clips/{role}/clip{number}.mkv", demo_clip(48, 128, 96, number, 2))
    text = PAGE.read_text()
    for real, stand_in in STAND_INS.items():
        assert real in text
        text = text.replace(real, stand_in)
    text = text.replace("--service ", f"--service {tmp_path}/")
    commands = {words[1]: words[1:] for words in map(shlex.split, re.findall(r"^edge .*", text, re.MULTILINE))}
    deployment = commands.pop("deploy")
    results = {name: edge(*words) for name, words in commands.items()}
    assert "Verified" in results["build"].out and len(results["run"].lines[-1]["tracks"]) == 2
    assert (tmp_path / "before.html").exists() and (tmp_path / "seen.mp4").exists()
    assert "Verified and switched" in request.getfixturevalue("deploy")(*deployment[1:]).out
