import json
import os
import subprocess
import sys
import time

import numpy as np
import pytest
import safetensors.torch
import torch

from edge import catalog
from edge.data.datasets import load_dataset
from edge.networks.cost import multiply_adds
from edge.training.checkpoint import Checkpoint
from edge.training.crops import Crops
from edge.training.recipe import Recipe

QUICK = """extends = "cfgmnet-cpu"
[preprocessing]
size = [96, 96]
[training]
phases = [{ until = 0.5, crop = 32, batch = 8 }, { crop = 48, batch = 4 }]
learning_rate = 0.02
evaluations = 1
"""


@pytest.fixture
def command(demo_data, tmp_path):
    (tmp_path / "quick.toml").write_text(QUICK)
    return ["train", "--model", str(tmp_path / "quick.toml"), "--data", str(demo_data)]


def test_training_learns_and_a_killed_run_resumes_to_the_same_weights(edge, command, demo_data, tmp_path):
    whole, resumed = tmp_path / "whole.safetensors", tmp_path / "resumed.safetensors"
    edge(*command, "--steps", 120, "--out", whole)
    assert edge("eval", whole, "--data", demo_data, "--json").json["pd"] > 70

    eager_to_save = "import edge.training.state as s, edge.cli.main as m; s.LEAST_SECONDS_BETWEEN_SAVES = 0.5; m.main()"
    process = subprocess.Popen([sys.executable, "-c", eager_to_save, *command, "--steps", "120", "--out", resumed])
    while not list(tmp_path.glob("resumed*.resume")):
        assert process.poll() is None
        time.sleep(0.05)
    process.kill()
    process.wait()
    assert "Resuming at step" in edge(*command, "--steps", 120, "--out", resumed).err
    assert Checkpoint.load(resumed).digest() == Checkpoint.load(whole).digest()
    assert not list(tmp_path.glob("resumed*.resume"))


@pytest.mark.parametrize(("steps", "scorings"), [(2, 1), (16, 4)])
def test_a_short_run_is_scored_less_often(edge, command, tmp_path, steps, scorings):
    (tmp_path / "quick.toml").write_text(QUICK.replace("evaluations = 1", "evaluations = 4"))
    assert edge(*command, "--steps", steps, "--out", tmp_path / "a.safetensors").err.count("tune frames") == scorings


def test_two_processes_share_a_run_under_torchrun(command, tmp_path):
    launcher = ["torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    out = tmp_path / "shared.safetensors"
    arguments = [*launcher, "--local-addr=127.0.0.1", "-m", "edge", *command, "--steps", "6", "--out", out]
    subprocess.run([sys.executable, "-m", *arguments], check=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    run = Checkpoint.load(out).provenance.runs[0]
    assert (run.steps, run.crops) == (6, 2 * (3 * 8 + 3 * 4))


def test_masks_follow_their_targets_through_every_augmentation(demo_data):
    recipe = catalog.load(Recipe, "models", "cfgmnet-edge")
    crops = Crops(load_dataset(demo_data).train, recipe.preprocessing, recipe.training, 64)
    pairs = [(frame, mask > 0) for frame, mask, _ in map(crops.__getitem__, range(200)) if mask.sum() > 4]
    assert len(pairs) > 80
    assert np.mean([mask.flat[frame.argmax()] for frame, mask in pairs]) > 0.85


def test_fine_tuning_starts_from_a_checkpoint_or_a_state_dict(edge, command, demo_data, tmp_path):
    parent, out = Checkpoint.load("cfgmnet-edge"), tmp_path / "tuned.safetensors"
    torch.save({f"module.{name}": value for name, value in parent.network.state_dict().items()}, tmp_path / "own.pt")
    for start in (["train", "--from", "cfgmnet-edge", "--data", demo_data], [*command, "--from", tmp_path / "own.pt"]):
        edge(*start, "--steps", 1, "--out", out, "--overwrite")
        assert Checkpoint.load(out).provenance.runs[-1].tune["pd"] > 60


def test_a_pickled_object_is_refused_unopened(edge, command, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "opened"),)

    torch.save({"weight": Trap()}, tmp_path / "trap.pt")
    result = edge(*command, "--from", tmp_path / "trap.pt", "--out", tmp_path / "x.safetensors", code=2)
    assert "not a plain state dict" in result.error and not (tmp_path / "opened").exists()


def test_finished_checkpoints_and_inputs_are_not_overwritten(edge, command, tmp_path):
    Checkpoint.load("cfgmnet-edge").save(out := tmp_path / "mine.safetensors")
    assert "--overwrite" in edge(*command, "--out", out, code=2).error
    assert "input" in edge(*command, "--from", out, "--out", out, "--overwrite", code=2).error


def test_a_truncated_or_newer_checkpoint_is_named(edge, demo_data, tmp_path):
    content = catalog.find("models", "cfgmnet-edge", ".safetensors").read_bytes()
    (tmp_path / "cut.safetensors").write_bytes(content[:-100])
    safetensors.torch.save_file({}, tmp_path / "new.safetensors", {"edge": json.dumps({"format": 99})})
    for name, cause in (("cut", "is truncated"), ("new", "was written by a newer release")):
        error = edge("eval", tmp_path / f"{name}.safetensors", "--data", demo_data, code=2).error
        assert f"{name}.safetensors {cause}" in error


def test_eval_reports_noise_levels_and_a_curve_for_checkpoints_and_engines(edge, built_bundle, demo_data):
    for model in (["cfgmnet-edge", "--size", "96x96"], [built_bundle]):
        scores = edge("eval", *model, "--data", demo_data, "--snr", "30,5", "--json").json
        assert scores["miou"] > scores["snr"]["5"]["miou"] + 20 and list(scores["snr"]) == ["30", "5"]
        assert next(point for point in scores["curve"] if point["threshold"] == 0.5)["pd"] == scores["pd"]


def test_the_small_checkpoint_is_a_twentieth_of_the_full_one_and_descends_from_it():
    small, full = Checkpoint.load("cfgmnet-edge"), Checkpoint.load("cfgmnet-full")
    costs = [multiply_adds(checkpoint.recipe.network, (1, 256, 256)) for checkpoint in (small, full)]
    assert costs[0] <= 0.05 * costs[1] and catalog.find("models", "cfgmnet-edge", ".safetensors").stat().st_size < 3e6
    assert small.provenance.runs[:1] == full.provenance.runs and small.provenance.runs[1].distilled


def test_training_loads_no_quantization_library():
    check = "import sys, edge.prune.distil; assert not {'nncf', 'onnx', 'openvino', 'onnxruntime'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
