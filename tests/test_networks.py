import numpy as np
import pytest
import torch
import torch.nn.functional as F
from plain_export import chunked_scan, literal_decoder

from edge import catalog
from edge.networks import spectrum
from edge.networks.base import VOID
from edge.networks.cfgmnet_blocks import DecoderLevel
from edge.networks.cfgmnet_loss import BranchLoss
from edge.networks.cost import multiply_adds
from edge.networks.fmnet_blocks import rotated
from edge.networks.joining_conv import JoiningConv
from edge.networks.mixer import MambaMixer
from edge.networks.scan import SelectiveScan
from edge.networks.sparse_cells import Cells
from edge.networks.sparse_loss import SparseLoss
from edge.settings import changed
from edge.training.checkpoint import Checkpoint
from edge.training.recipe import Recipe


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def looped_scan(signal, step, rate, write, read):
    state, outputs = 0, []
    for t in range(signal.shape[1]):
        state = (step[:, t, :, None] * rate).exp() * state + (step * signal)[:, t, :, None] * write[:, t, None]
        outputs.append((state * read[:, t, None]).sum(-1))
    return torch.stack(outputs, 1)


def scan_inputs(length):
    inputs = [torch.randn(2, length, 5), torch.rand(2, length, 5), -torch.rand(5, 3)]
    return [tensor.requires_grad_() for tensor in (*inputs, torch.randn(2, length, 3), torch.randn(2, length, 3))]


@pytest.mark.parametrize("length", [1, 2, 7, 8, 15, 49, 64, 197])
@pytest.mark.parametrize("scan", [SelectiveScan(), chunked_scan], ids=["ours", "the peers'"])
def test_the_scan_and_its_gradients_equal_a_plain_loop(scan, length):
    inputs, weights = scan_inputs(length), torch.randn(2, length, 5)
    results = [function(*inputs) for function in (scan, looped_scan)]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
    gradients = [torch.autograd.grad((result * weights).sum(), inputs, materialize_grads=True) for result in results]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)


def test_the_scan_survives_steps_that_would_overflow_a_cumulative_form():
    signal, step, rate, write, read = scan_inputs(300)
    inputs = signal, 50 * step, 20 * rate, write, read
    torch.testing.assert_close(SelectiveScan()(*inputs), looped_scan(*inputs), rtol=1e-3, atol=1e-3)


@pytest.mark.slow
def test_the_mixer_equals_transformers_under_the_same_parameter_names():
    from transformers.models.mamba import modeling_mamba

    config = modeling_mamba.MambaConfig(hidden_size=32, state_size=16, expand=2, time_step_rank=2, num_hidden_layers=1)
    ours, theirs = MambaMixer(32, 64, 16, 2), modeling_mamba.MambaMixer(config, layer_idx=0)
    theirs.load_state_dict(ours.state_dict())
    tokens = 3 * torch.randn(2, 50, 32)
    outputs = [mixer(tokens) for mixer in (ours, theirs)]
    torch.testing.assert_close(*outputs)
    for output in outputs:
        output.square().sum().backward()
    for name, parameter in ours.named_parameters():
        torch.testing.assert_close(parameter.grad, theirs.get_parameter(name).grad, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("training", [True, False])
def test_the_joining_convolution_equals_upsampling_then_convolving(training):
    join, skip, deep = JoiningConv(3, 5, 4), torch.randn(2, 3, 8, 12), torch.randn(2, 5, 4, 6)
    join(2 * skip + 1, deep)
    join.train(training)
    enlarged = F.interpolate(F.pad(deep, (1,) * 4), scale_factor=2, mode="bilinear")[..., 1:-1, 1:-1]
    expected = join.norm(F.conv2d(torch.cat([F.pad(skip, (1,) * 4), enlarged], 1), join.conv.weight)).relu()
    torch.testing.assert_close(join(skip, deep), expected)


def test_the_decoder_equals_the_papers_equations_away_from_the_border():
    level, skip, deep = DecoderLevel(4, 6, 2, 3, 4, 4).eval(), torch.randn(1, 4, 16, 16), torch.randn(1, 6, 8, 8)
    level.spatial.gamma.data.fill_(0.7)
    level.channel.gamma.data.fill_(0.9)
    inner = np.s_[..., 3:-3, 3:-3]
    torch.testing.assert_close(level(skip, deep)[inner], literal_decoder(level, skip, deep)[inner])


def parameters_of(name):
    with torch.device("meta"):
        recipe = catalog.load(Recipe, "models", name)
        return {
            key: value.numel() for key, value in recipe.network.build(recipe.preprocessing.shape[0]).named_parameters()
        }


@pytest.mark.slow
def test_cfgmnet_has_the_papers_size():
    counts = parameters_of("cfgmnet")
    assert sum(n for name, n in counts.items() if ".mixer." not in name) == pytest.approx(21.40e6, rel=0.01)
    assert sum(counts.values()) == pytest.approx(26.2e6, rel=0.005)
    assert multiply_adds(catalog.load(Recipe, "models", "cfgmnet").network, (1, 256, 256)) == pytest.approx(
        37.8e9, 0.01
    )


def test_fmnet_has_the_papers_size():
    counts, classifier = parameters_of("fmnet"), 769 * 1000 + 2 * 768
    assert sum(counts.values()) == pytest.approx(68.89e6, rel=0.1)
    assert sum(n for name, n in counts.items() if "backbone" in name) + classifier == pytest.approx(50.14e6, rel=0.001)


CFGMNET_SWITCHES = "bottleneck_mamba stage4_mamba contrast_gate attention_gate channel_attention decoupled_head"


@pytest.mark.parametrize(
    ("name", "switch"),
    [("cfgmnet-narrow", switch) for switch in (None, *CFGMNET_SWITCHES.split())]
    + [("cfgmnet-edge", switch) for switch in (None, "bottleneck_mamba")]
    + [("fmnet-tiny", switch) for switch in (None, "pfae", "mfm", "frd")],
)
def test_every_parameter_learns_and_each_switch_removes_some(name, switch):
    recipe = changed(catalog.load(Recipe, "models", name), {"network": {switch: False} if switch else {}})
    network = Checkpoint.untrained(recipe).network
    logits = network(torch.randn(2, recipe.preprocessing.shape[0], 64, 96))
    network.loss(logits, (torch.rand(2, 1, 64, 96) > 0.9).float()).backward()
    assert network.probability(logits).shape == (2, 1, 64, 96)
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())
    assert (len(list(network.parameters())) < len(parameters_of(name))) == bool(switch)


def test_hard_mining_takes_every_positive_and_the_worst_negatives():
    logits, truth = torch.tensor([[2.0, 1.0, -1.0, -5.0]]), torch.tensor([[1.0, 0.0, 0.0, 0.0]])
    mined = BranchLoss(hard_negatives=0.25, dice=0, iou=0, focal=0)(logits, truth)
    assert mined.item() == pytest.approx((np.log1p(np.exp(-2)) + np.log1p(np.exp(1))) / 2)
    plain = BranchLoss(hard_negatives=1, dice=0, iou=0, focal=0)(logits, truth)
    assert plain.item() == pytest.approx(F.binary_cross_entropy_with_logits(logits, truth).item())


def test_matrix_transforms_equal_torch_fft():
    real, imaginary = torch.randn(2, 2, 3, 13, 26)
    torch.testing.assert_close(torch.complex(*spectrum.fft2(real)), torch.fft.fft2(real, norm="ortho"))
    inverse = torch.fft.ifft2(torch.complex(real, imaginary), norm="ortho")
    torch.testing.assert_close(torch.complex(*spectrum.ifft2((real, imaginary))), inverse)


def test_rope_makes_scores_depend_on_the_offset_alone():
    query, key = (rotated(torch.randn(1, 1, 8, 1).expand(1, 1, 8, 20), 4, 5)[0, 0] for _ in range(2))
    scores = query.T @ key
    assert scores[0, 7].item() == pytest.approx(scores[11, 18].item(), abs=1e-5)
    assert scores[0, 7].item() != pytest.approx(scores[0, 8].item(), abs=1e-3)


@torch.no_grad()
def test_a_released_network_with_unbounded_mixers_survives_fp16_autocast(request):
    network = Checkpoint.load(request.path.parent / "formats/checkpoint-1.safetensors").network
    frame = torch.randn(1, 1, 64, 64)
    with torch.autocast("cpu", torch.float16):
        halved = network(frame)[0]
    torch.testing.assert_close(halved.float(), network(frame)[0], rtol=0.05, atol=0.3)


@pytest.mark.parametrize("name", [name for name in catalog.names("models") if name.startswith("cfgmnet")])
def test_every_recipe_bounds_its_mixers(name):
    mixers = {key.partition(".mixer.")[0] for key in parameters_of(name) if ".mixer." in key}
    assert mixers and all(f"{mixer}.mixer.bound.weight" in parameters_of(name) for mixer in mixers)


def test_the_default_networks_cost_is_counted_at_a_size_too_large_to_run():
    spec = catalog.load(Recipe, "models", "cfgmnet-edge").network
    assert 10 < multiply_adds(spec, (3, 1024, 1280)) / multiply_adds(spec, (3, 256, 256)) < 20


def test_cells_are_cut_and_pasted_as_plain_slicing_would():
    frames, features, chosen = torch.randn(2, 3, 48, 64), torch.randn(2, 5, 12, 16), torch.tensor([0, 6, 11, 12, 23])
    cells, plane, masks = Cells(frames), torch.randn(2, 1, 48, 64), torch.randn(5, 1, 16, 16)
    patches, contexts = cells.patches(frames, chosen, 6), cells.feature_patches(features, chosen, 4)
    padded_frames, padded_features = F.pad(frames, (6,) * 4, "replicate"), F.pad(features, (1,) * 4, "replicate")
    expected = plane.clone()
    for number, patch, context, mask in zip(chosen.tolist(), patches, contexts, masks, strict=True):
        frame, row, column = np.unravel_index(number, (2, 3, 4))
        assert torch.equal(patch, padded_frames[frame, :, 16 * row :, 16 * column :][:, :28, :28])
        assert torch.equal(context, padded_features[frame, :, 4 * row :, 4 * column :][:, :6, :6])
        expected[frame, :, 16 * row : 16 * row + 16, 16 * column : 16 * column + 16] = mask
    assert torch.equal(cells.pasted(plane, masks, chosen), expected)


@pytest.mark.parametrize("name", ["cfgmnet-edge", "cfgmnet-narrow"])
def test_void_pixels_teach_nothing(name):
    recipe = catalog.load(Recipe, "models", name)
    network, truth = Checkpoint.untrained(recipe).network, torch.zeros(2, 1, 64, 64)
    truth[..., 5:8, 5:8], truth[..., 32:, 32:] = 1, VOID
    logits = network.training_logits(torch.randn(2, recipe.preprocessing.shape[0], 64, 64), truth)
    (gradient,) = torch.autograd.grad(network.loss(logits, truth), logits[0])
    half = gradient.shape[2] // 2
    assert gradient[..., :half, :half].any() and not gradient[..., half:, half:].any()


def test_a_false_alarm_weighs_more_in_a_frame_with_history():
    presence, truth = torch.zeros(2, 1, 16, 16, requires_grad=True), torch.zeros(2, 1, 64, 64)
    has_history = torch.tensor([False, True])[:, None, None, None]
    SparseLoss(video_caution=3, hard_negatives=256).of_presence(presence, truth, has_history).backward()
    assert presence.grad[0].min() > 0 and torch.allclose(presence.grad[1], 3 * presence.grad[0])
