"""One checkpoint serves stills and video, and a run on only one of the two must not spoil the other."""

import pytest
import torch

from edge.data.datasets import load_datasets
from edge.data.demo import demo_clip, write_demo_clip
from edge.training.checkpoint import Checkpoint
from edge.training.start import starting_point

BRIEFLY = ["--steps", 6, "--batch", 2]


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    root = tmp_path_factory.mktemp("clips")
    for number, role in enumerate(("train", "val", "test")):
        write_demo_clip(root / role / f"{role}.mkv", demo_clip(20, 96, 96, number))
    assert load_datasets([root]).train[0].clip
    return root


@pytest.fixture
def trained(edge, tmp_path):
    def run(*command):
        edge(*command, *BRIEFLY, "--out", tmp_path / "out.safetensors")
        return Checkpoint.load(tmp_path / "out.safetensors")

    return run


def keeps_statistics(checkpoint):
    """A cut removes channels, so each remaining mean is looked for among the default network's."""
    before, after = (each.network.stem.norm.running_mean for each in (Checkpoint.load("cfgmnet-edge"), checkpoint))
    return bool(torch.isclose(after[:, None], before[None], rtol=1e-5, atol=0).any(1).all())


@torch.no_grad()
def reads_history(checkpoint):
    video = torch.rand(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    still = video * torch.tensor([1, 0, 0])[:, None, None]
    return not all(map(torch.equal, checkpoint.network(video), checkpoint.network(still)))


@pytest.mark.parametrize("kind", ["demo_data", "clips"])
def test_fine_tuning_trains_the_weights_but_keeps_the_statistics_and_history(trained, request, kind):
    tuned = trained("train", "--from", "cfgmnet-edge", "--data", request.getfixturevalue(kind))
    assert keeps_statistics(tuned) and reads_history(tuned)
    assert not tuned.network.stem.norm.bias.allclose(Checkpoint.load("cfgmnet-edge").network.stem.norm.bias, atol=1e-5)


@pytest.mark.parametrize(("keep", "is_light"), [(0.8, True), (0.4, False)])
def test_on_stills_a_light_cut_keeps_history_and_a_deep_one_ignores_it(trained, demo_data, keep, is_light):
    child = trained("prune", "--checkpoint", "cfgmnet-edge", "--keep", keep, "--data", demo_data)
    assert keeps_statistics(child) == reads_history(child) == is_light


@pytest.mark.parametrize(("kind", "has_video"), [("demo_data", False), ("clips", True)])
def test_a_new_network_reads_history_only_if_video_taught_it_to(trained, request, kind, has_video):
    checkpoint = trained("train", "--model", "cfgmnet-edge", "--data", request.getfixturevalue(kind))
    assert reads_history(checkpoint) == has_video


def test_frozen_statistics_lower_the_rate_once_however_often_a_checkpoint_is_fine_tuned(tmp_path):
    first = starting_point(None, "cfgmnet-edge", {})
    first.save(tmp_path / "first.safetensors")
    second = starting_point(None, str(tmp_path / "first.safetensors"), {})
    assert [each.recipe.training.learning_rate for each in (first, second)] == pytest.approx([2e-4, 4e-5])


def test_a_network_with_no_history_learns_the_statistics_of_its_new_frames(request):
    start = starting_point(None, str(request.path.parent / "formats/checkpoint-1.safetensors"), {})
    assert not start.recipe.training.freeze_batch_norm


def test_a_new_network_has_no_statistics_to_freeze(edge, demo_data, tmp_path):
    (tmp_path / "frozen.toml").write_text('extends = "cfgmnet-edge"\ntraining.freeze_batch_norm = true\n')
    options = ["--model", tmp_path / "frozen.toml", "--data", demo_data, "--out", tmp_path / "out.safetensors"]
    assert "no statistics yet" in edge("train", *options, code=2).error
