import json
import os
import subprocess
import sys
import time

import pytest
import safetensors.torch
import torch

from edge import catalog
from edge.data.demo import demo_scene
from edge.networks.cost import multiply_adds
from edge.training.checkpoint import Checkpoint
from edge.training.loader import crop_loader
from edge.training.muon import Muon
from edge.training.start import starting_point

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


@pytest.mark.slow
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
    assert edge(*command, "--steps", steps, "--out", tmp_path / "a.safetensors").err.count(", tune frames") == scorings


@pytest.mark.slow
def test_two_processes_share_a_run_under_torchrun(command, tmp_path):
    launcher = ["torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    out = tmp_path / "shared.safetensors"
    arguments = [*launcher, "--local-addr=127.0.0.1", "-m", "edge", *command, "--steps", "6", "--out", out]
    subprocess.run([sys.executable, "-m", *arguments], check=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    run = Checkpoint.load(out).provenance.runs[0]
    assert (run.steps, run.crops) == (6, 2 * (3 * 8 + 3 * 4))


@pytest.mark.parametrize("name", ["cfgmnet-edge", "cfgmnet-narrow"])
def test_training_at_a_high_rate_keeps_the_mixers_within_fp16(edge, demo_data, tmp_path, name):
    recipe, out = tmp_path / "hot.toml", tmp_path / "hot.safetensors"
    recipe.write_text(QUICK.replace("cfgmnet-cpu", name))
    edge("train", "--model", recipe, "--data", demo_data, "--steps", 40, "--learning-rate", 0.05, "--out", out)
    checkpoint, peaks = Checkpoint.load(out), []
    for block in checkpoint.network.mamba.values():
        block.mixer.register_forward_hook(lambda _mixer, _tokens, output: peaks.append(output.abs().max().item()))
    checkpoint.network(torch.from_numpy(checkpoint.recipe.preprocessing.planes(demo_scene(1, 96, 96)[0])[None]))
    assert peaks and max(peaks) < 100


def test_the_last_lines_give_the_kept_weights_scores_before_and_after(edge, demo_data, tmp_path):
    out = tmp_path / "tuned.safetensors"
    lines = edge("train", "--from", "cfgmnet-edge", "--data", demo_data, "--steps", 2, "--batch", 3, "--out", out).err
    run = Checkpoint.load(out).provenance.runs[-1]
    before, after = lines.splitlines()[-2:]
    assert "before" in before and "after" in after and f"{run.tune['miou']:.2f}" in after and run.crops == 6


def test_a_damaged_resume_file_is_named(edge, command, tmp_path, monkeypatch):
    monkeypatch.setattr("edge.training.loop.content_key", lambda *_: "key")
    for content in (b"", b"PK\x03\x04 cut short"):
        (tmp_path / "a.safetensors.key.resume").write_bytes(content)
        assert "resume is damaged" in edge(*command, "--steps", 1, "--out", tmp_path / "a.safetensors", code=2).error


@pytest.mark.parametrize("shape", [(16, 8, 3, 3), (32, 8, 1, 1)])
def test_muon_steps_as_pytorchs_does(shape):
    torch.manual_seed(0)
    start = torch.randn(shape)
    ours, theirs = torch.nn.Parameter(start.clone()), torch.nn.Parameter(start.flatten(1).clone())
    muon = Muon([ours], 0.1, torch.float32)
    muon.param_groups[0]["lr"] = 0.1
    peer = torch.optim.Muon([theirs], lr=0.1, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
    for gradient in torch.randn(3, *shape):
        ours.grad, theirs.grad = gradient, gradient.flatten(1)
        muon.step()
        peer.step()
    assert (ours.flatten(1) - theirs).norm() < 0.05 * (ours - start).norm()  # The peer rounds to bfloat16.


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_loading_processes_share_the_frames_and_get_no_copy():
    class Frames(list):
        def __reduce__(self):
            raise AssertionError("The frames were copied.")

    batches = crop_loader(Frames([10, 11, 12]), [[2, 0], [1]], workers=1)
    assert [batch.tolist() for batch in batches] == [[12, 10], [11]]


def test_subnormal_weights_are_flushed(tmp_path):
    checkpoint = Checkpoint.load("cfgmnet-edge")
    checkpoint.network.stem.conv.weight.data[0] = 1e-40
    checkpoint.save(tmp_path / "tiny.safetensors")
    assert not Checkpoint.load(tmp_path / "tiny.safetensors").network.stem.conv.weight[0].any()


@torch.no_grad()
def test_a_checkpoint_of_format_1_computes_what_it_did_and_may_gain_history(request, tmp_path):
    path, frame = request.path.parent / "formats/checkpoint-1.safetensors", demo_scene(3, 96, 96)[0]
    (tmp_path / "history.toml").write_text('extends = "cfgmnet-narrow"\npreprocessing.history = true\n')
    for checkpoint in (Checkpoint.load(path), starting_point(str(tmp_path / "history.toml"), str(path), {})):
        network, planes = checkpoint.network.eval(), checkpoint.recipe.preprocessing.planes(frame)
        total = network.probability(network(torch.from_numpy(planes[None]))).sum().item()
        assert total == pytest.approx(13.9441, rel=1e-4)  # This is what release 0.2.0 computes.


# Each total is what the release of that format computes.
@pytest.mark.parametrize(
    ("version", "released"),
    [(2, 16.6937), (3, 16.8415), (4, 18.58), (5, 16.9789), (6, 17.6206), (7, 17.9320), (8, 18.2444)],
)
@torch.no_grad()
def test_a_sparse_checkpoint_of_an_earlier_format_computes_what_it_did(request, version, released):
    checkpoint = Checkpoint.load(request.path.parent / f"formats/checkpoint-{version}.safetensors")
    network, planes = checkpoint.network, checkpoint.recipe.preprocessing.planes(demo_scene(3, 96, 96)[0])
    total = network.probability(network(torch.from_numpy(planes[None]))).sum().item()
    assert total == pytest.approx(released, rel=1e-4)


def test_fine_tuning_starts_from_a_checkpoint_or_a_state_dict(edge, command, demo_data, tmp_path):
    parent, out = Checkpoint.load("cfgmnet-edge"), tmp_path / "tuned.safetensors"
    torch.save({f"module.{name}": value for name, value in parent.network.state_dict().items()}, tmp_path / "own.pt")
    for start in (["train", "--from", "cfgmnet-edge", "--data", demo_data], [*command, "--from", tmp_path / "own.pt"]):
        edge(*start, "--steps", 1, "--out", out, "--overwrite")
        assert Checkpoint.load(out).provenance.runs[-1].tune["pd"] > 60


def test_refitting_outlines_changes_no_other_layer_and_later_fine_tuning_is_as_before(edge, demo_data, tmp_path):
    out = tmp_path / "refitted.safetensors"
    options = ["--model", "cfgmnet-outlines", "--from", "cfgmnet-edge", "--steps", 6, "--batch", 2]
    edge("train", *options, "--data", demo_data, "--out", out)
    before, after = (Checkpoint.load(name).network.state_dict() for name in ("cfgmnet-edge", out))
    floats = [name for name in before if before[name].is_floating_point()]
    assert {name.split(".")[0] for name in floats if not before[name].equal(after[name])} == {"mask", "outline"}
    assert starting_point(None, str(out), {}).recipe == starting_point(None, "cfgmnet-edge", {}).recipe


@pytest.mark.parametrize(
    ("layers", "start", "complaint"),
    [("mask", [], "Give --from"), ("masks", ["--from", "cfgmnet-edge"], "names masks, which the network lacks")],
)
def test_frozen_layers_need_weights_and_real_names(edge, command, tmp_path, layers, start, complaint):
    (tmp_path / "quick.toml").write_text(f'{QUICK}trained_layers = ["{layers}"]\n')
    assert complaint in edge(*command, *start, "--out", tmp_path / "out.safetensors", code=2).error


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


def test_the_small_checkpoint_is_a_hundredth_of_the_full_one():
    small = Checkpoint.load("cfgmnet-edge").recipe
    assert multiply_adds(small.network, small.preprocessing.shape) <= 0.01 * 37.8e9
    assert catalog.find("models", "cfgmnet-edge", ".safetensors").stat().st_size < 3e6


def test_training_loads_no_quantization_library():
    check = "import sys, edge.prune.distil; assert not {'nncf', 'onnx', 'openvino', 'onnxruntime'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
