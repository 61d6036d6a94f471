import subprocess
import sys
from importlib import metadata

import pytest

from edge.metrics.budgets import Budgets


class Asked(Exception):
    pass


@pytest.fixture
def request_of(edge, tmp_path, monkeypatch):
    """Returns what `edge build` asks of the pipeline, given an edge.toml and a command line."""

    def stop(request):
        raise Asked(request)

    def run(settings, *options):
        (tmp_path / "edge.toml").write_text(settings)
        with pytest.raises(Asked) as asked:
            edge("build", "--target", "cpu", *options)
        return asked.value.args[0]

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("edge.pipeline.build.build", stop)
    return run


@pytest.mark.parametrize(
    ("settings", "options"), [("", ["--budget", "total.miou=3"]), ("[budgets]\ntotal.miou = 3", [])]
)
def test_one_budget_leaves_the_others_as_they_were(request_of, settings, options):
    expected = Budgets().model_dump()
    expected["total"]["miou"] = 3
    assert request_of(settings, *options).budgets.model_dump() == expected


def test_budgets_merge_key_by_key_and_the_command_line_wins(request_of):
    settings = "[build]\nmin_fps = 5\nbudget = ['min_pd=60', 'total.lost=7']\n[budgets]\nmin_fps = 1\ntotal.fa = 9"
    budgets = request_of(settings, "--min-pd", 70, "--budget", "total.miou=3").budgets
    assert (budgets.min_pd, budgets.min_fps) == (70, 5)
    assert (budgets.total.miou, budgets.total.lost, budgets.total.fa) == (3, 7, 9)


@pytest.mark.parametrize(
    ("settings", "options", "expected"),
    [
        ("steps = 9", ["--minutes", 2], {"duration": {"steps": None, "minutes": 2}}),
        ("steps = 9\n[build]\nminutes = 2", [], {"duration": {"steps": None, "minutes": 2}}),
        ("checkpoint = 'a'\nkeep = 0.5", ["--onnx", "m.onnx"], {"checkpoint": None, "keep": None, "onnx": "m.onnx"}),
        ("onnx = 'm.onnx'\nmean = 0.4", ["--checkpoint", "a"], {"checkpoint": "a", "onnx": None}),
        ("threshold = 0.3", ["--max-false-alarms", "2/min"], {"threshold": None}),
        ("[budgets]\nmax_false_alarms = '2/min'", ["--threshold", 0.3], {"threshold": 0.3}),
        ("classes = ['Person', 'Car']\nempty = 'sky'", [], {"classes": ["Person", "Car"], "empty": ["sky"]}),
    ],
)
def test_the_nearer_of_two_options_that_exclude_each_other_wins(request_of, settings, options, expected):
    request = request_of(settings, *options)
    assert request.model_dump(mode="json", include=set(expected)) == expected
    assert request.onnx or not request.onnx_options.given()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("taregt = 'cpu'", "taregt is not an option"),
        ("out = 'x'", "out needs a command"),
        ("[budgets]\nmin_pf = 1", "min_pf: there is no such key (the keys are quantization, total, min_pd,"),
        ("[budgets]\ntotal.miuo = 1", "total.miuo: there is no such key (the keys are miou, lost_share,"),
        ("data = 'a", "not valid TOML"),
    ],
)
def test_a_fault_in_edge_toml_is_named(edge, tmp_path, monkeypatch, text, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "edge.toml").write_text(text)
    assert message in edge("doctor", code=2).error


def test_version_needs_no_valid_edge_toml(edge, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "edge.toml").write_text("data = 'a")
    assert edge("--version").out == f"edge {metadata.version('cfgm-edge')}\n"


def test_help_groups_its_options_and_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "edge", "build", "--help"]
    finished = subprocess.run(command, capture_output=True, text=True, check=True)
    groups = {part.split(":")[0]: part for part in finished.stdout.split("\n\n")}
    assert "--classes" in groups["Data"] and "--min-fps" in groups["Gate"] and "--mean" in groups["ONNX model"]
    imported = {line.split("|")[-1].strip() for line in finished.stderr.splitlines()}
    assert "typer" in imported and not imported & {"numpy", "cv2", "rich", "torch"}
