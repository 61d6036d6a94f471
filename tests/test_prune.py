import pytest
import torch

from edge import catalog
from edge.data.datasets import load_dataset
from edge.networks.cost import multiply_adds
from edge.networks.layers import RMSNorm
from edge.prune.channels import channel_importance, pruned, sliced_weights
from edge.prune.widths import narrowed
from edge.training.checkpoint import Checkpoint
from edge.training.recipe import Recipe


def lively(name):
    """Untrained, but with norms and residual scales that leave no path unused."""
    checkpoint = Checkpoint.untrained(catalog.load(Recipe, "models", name))
    for module in checkpoint.network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        for parameter in checkpoint.network.parameters():
            parameter += 0.7 if parameter.ndim == 0 else 0.1 * torch.randn_like(parameter)
        checkpoint.network(torch.randn(4, checkpoint.recipe.preprocessing.shape[0], 64, 64))
    checkpoint.network.eval()
    return checkpoint


@torch.no_grad()
def zero(network, group, channels):
    for tensor, axis, offset in network.width_groups()[group]:
        tensor.index_fill_(axis, channels + offset, 0)


@pytest.mark.parametrize("name", ["cfgmnet-edge", "cfgmnet-narrow", "fmnet-tiny"])
def test_removing_zeroed_channels_leaves_the_output_unchanged(name, monkeypatch):
    # A layer norm's statistics count zeroed channels too, so those are left out; its weights are still checked.
    monkeypatch.setattr(torch.nn.functional, "layer_norm", lambda x, _, weight, bias, eps: x.tanh() * weight + bias)
    monkeypatch.setattr(RMSNorm, "forward", lambda norm, x: x * norm.weight)
    parent = lively(name)
    spec, channels, kept = parent.recipe.network, parent.recipe.preprocessing.shape[0], {}
    for group in parent.network.width_groups():
        order, count = torch.randperm(spec.widths[group]), max(1, spec.widths[group] // 3)
        zero(parent.network, group, order[:count])
        kept[group] = order[count:]
    child = spec.model_copy(update={"widths": spec.widths | {g: len(k) for g, k in kept.items()}}).build(channels)
    child.load_state_dict(sliced_weights(parent.network, spec.widths, kept))
    frame = torch.randn(1, channels, 64, 64)
    expected = parent.network(frame)
    assert parent.network.probability(expected).logit().std() > 1e-3 and any(group.endswith("states") for group in kept)
    torch.testing.assert_close(child.eval()(frame), expected, rtol=1e-4, atol=1e-4)


def test_dead_channels_rank_last(demo_data):
    parent, dead = lively("cfgmnet-narrow"), torch.tensor([1, 3])
    for group in ("encoder2_hidden", "mamba4_inner", "mamba5_states"):
        zero(parent.network, group, dead)
    importance = channel_importance(parent, load_dataset(demo_data).train)
    for group in ("encoder2_hidden", "mamba4_inner", "mamba5_states"):
        assert sorted(importance[group].argsort()[:2].tolist()) == [1, 3]


@pytest.mark.slow
@pytest.mark.parametrize("multiple", [32])
def test_widths_meet_the_budget_in_the_targets_multiples_and_spare_the_shallow_levels(multiple):
    parent = Checkpoint.untrained(catalog.load(Recipe, "models", "cfgmnet"))
    spec, shape = narrowed(parent, 0.05, multiple), (1, 256, 256)
    assert 0.04 < multiply_adds(spec, shape) / multiply_adds(parent.recipe.network, shape) <= 0.05
    assert all(width % multiple == 0 or width in (4, 8, 16) for width in spec.widths.values())
    assert spec.widths["encoder1_out"] / 48 > spec.widths["encoder5_out"] / 768


@pytest.mark.parametrize("multiple", [8, 32])
def test_pruning_keeps_nearly_all_that_was_asked_for(multiple):
    parent, shape = Checkpoint.load("cfgmnet-edge"), (3, 256, 256)
    kept = multiply_adds(narrowed(parent, 0.5, multiple), shape) / multiply_adds(parent.recipe.network, shape)
    assert 0.45 < kept <= 0.5


def test_the_sparse_network_inherits_what_fits_from_a_dense_parent_and_learns_from_it(
    edge, demo_data, tmp_path, request
):
    path, out = request.path.parent / "formats/checkpoint-1.safetensors", tmp_path / "student.safetensors"
    parent = Checkpoint.load(path)
    child = pruned(parent, catalog.load(Recipe, "models", "cfgmnet-edge"), load_dataset(demo_data).train)
    assert torch.equal(child.network.mamba["5"].mixer.A_log, parent.network.mamba["5"].mixer.A_log)
    options = ["--data", demo_data, "--steps", 2, "--batch", 2, "--out", out]
    edge("prune", "--checkpoint", path, "--model", "cfgmnet-edge", *options)
    student = Checkpoint.load(out)
    assert student.recipe.preprocessing.history and student.provenance.runs[-1].distilled


def test_pruning_on_unlabelled_frames_gives_a_smaller_network_that_follows_its_parent(edge, demo_data, tmp_path):
    recipe, out = tmp_path / "smaller.toml", tmp_path / "small.safetensors"
    recipe.write_text(
        'extends = "cfgmnet-edge"\n[network.widths]\nencoder5_hidden = 48\nmamba5_inner = 8\nmamba5_states = 2\n'
        "[training]\nphases = [{ crop = 128, batch = 4 }]\nlearning_rate = 3e-4\nevaluations = 1\n"
    )
    frames = ["--unlabelled", demo_data / "images"]
    edge("prune", "--checkpoint", "cfgmnet-edge", "--model", recipe, *frames, "--steps", 30, "--out", out)
    child = Checkpoint.load(out)
    assert child.network.mamba["5"].mixer.A_log.shape == (8, 2)
    assert child.provenance.runs[-1].distilled and child.provenance.runs[-1].tune["miou"] > 65
    inherited = Checkpoint.load("cfgmnet-edge").provenance.trained_on
    assert len(child.provenance.trained_on) == len(inherited) + 56 // 2  # the rest is left for tuning and for a gate


def test_what_pruning_cannot_do_is_refused(edge, demo_data, tmp_path):
    command = ["prune", "--checkpoint", "cfgmnet-edge", "--data", demo_data, "--out", tmp_path / "x.safetensors"]
    assert "Use --keep 0." in edge(*command, "--keep", 0.01, code=2).error
    (tmp_path / "wider.toml").write_text('extends = "cfgmnet-edge"\nnetwork.widths.stem = 24\n')
    assert "can only remove" in edge(*command, "--model", tmp_path / "wider.toml", code=2).error
