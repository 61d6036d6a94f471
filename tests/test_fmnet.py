import cv2
import numpy as np
import pytest
import torch

from edge import catalog
from edge.training.checkpoint import Checkpoint
from edge.training.recipe import Recipe

QUICK = """extends = "fmnet-tiny"
[preprocessing]
size = [64, 64]
[training]
phases = [{ crop = 64, batch = 4 }]
learning_rate = 0.01
"""


@pytest.fixture(scope="module")
def discs(tmp_path_factory):
    """Reddish discs on noise, laid out as COD10K is."""
    root, random = tmp_path_factory.mktemp("discs"), np.random.default_rng(0)
    (root / "Imgs").mkdir()
    (root / "GT").mkdir()
    for number in range(40):
        mask = cv2.circle(np.zeros((80, 100), np.uint8), random.integers(25, 60, 2).tolist(), 22, 255, -1)
        picture = random.integers(40, 140, (80, 100, 3), np.uint8)
        picture[mask > 0, 2] += 90
        cv2.imwrite(str(root / f"Imgs/{number}.jpg"), picture)
        cv2.imwrite(str(root / f"GT/{number}.png"), mask)
    (root / "quick.toml").write_text(QUICK)
    return root


@pytest.fixture(scope="module")
def trained(edge, discs):
    edge("train", "--model", discs / "quick.toml", "--data", discs, "--steps", 50, "--out", discs / "fm.safetensors")
    return discs / "fm.safetensors"


@pytest.mark.slow
def test_fmnet_learns_and_is_built_gated_on_its_own_metrics_and_run(edge, discs, trained, tmp_path):
    # Four tune frames and seconds of training cannot resolve the default budgets.
    budgets = [f"--budget=quantization.{name}=0.05" for name in ("s_measure", "e_measure", "f_measure", "mae")]
    report = edge(
        "build",
        "--target",
        "cpu",
        "--checkpoint",
        trained,
        "--data",
        discs,
        *budgets,
        "--out",
        tmp_path / "b",
        "--json",
    ).json
    assert report["status"] == "verified" and report["stages"]["engine"]["s_measure"] > 0.8
    assert {"s_measure", "e_measure", "f_measure", "mae"} <= {check["name"] for check in report["checks"]}
    assert report["evidence"] == "insufficient" and "S-measure" in (tmp_path / "b/report.html").read_text()
    edge("run", tmp_path / "b", discs / "Imgs/0.jpg", "--masks", tmp_path / "masks")
    assert (cv2.imread(str(tmp_path / "masks/0.png"), 0) == cv2.imread(str(discs / "GT/0.png"), 0)).mean() > 0.9


@pytest.mark.slow
def test_fmnet_is_pruned_by_the_same_command(edge, discs, trained, tmp_path):
    out = tmp_path / "small.safetensors"
    edge("prune", "--checkpoint", trained, "--data", discs, "--keep", 0.5, "--steps", 2, "--out", out)
    assert out.stat().st_size < 0.9 * trained.stat().st_size and Checkpoint.load(out).recipe.task == "camouflage"


def test_backbone_weights_load_under_mambavisions_names(edge, discs, tmp_path):
    backbone = Checkpoint.untrained(catalog.load(Recipe, "models", "fmnet-tiny")).network.backbone
    theirs = {
        name.replace("stem.", "patch_embed.conv_down."): value + 1 for name, value in backbone.state_dict().items()
    }
    torch.save({"state_dict": theirs | {"head.weight": torch.zeros(1000, 64)}}, tmp_path / "mambavision.pth.tar")
    options = ["--backbone", tmp_path / "mambavision.pth.tar", "--steps", 1, "--out", tmp_path / "x.safetensors"]
    edge("train", "--model", discs / "quick.toml", "--data", discs, *options)
    loaded = Checkpoint.load(tmp_path / "x.safetensors").network.backbone
    torch.testing.assert_close(loaded.stem[0].weight, theirs["patch_embed.conv_down.0.weight"], rtol=0, atol=0.01)
    step_bias = "levels.2.blocks.0.mixer.dt_proj.bias"  # MambaVision adds it twice.
    torch.testing.assert_close(loaded.get_parameter(step_bias), 2 * theirs[step_bias], rtol=0, atol=0.01)
