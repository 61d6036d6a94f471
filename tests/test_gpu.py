"""What only an NVIDIA GPU can check. Nothing here needs the quantization libraries unless it says so."""

import json

import numpy as np
import pytest
import torch

from edge import catalog
from edge.data.datasets import load_dataset
from edge.data.demo import demo_scene, write_demo
from edge.networks import scan
from edge.runtime import cuda
from edge.runtime.predictor import Predictor
from edge.settings import changed
from edge.training.checkpoint import Checkpoint
from edge.training.loop import train
from edge.training.recipe import Recipe
from edge.training.torch_backend import TorchBackend

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")]
SHAPE = (1, 1, 64, 96)


def copying_pipeline(before=lambda stream: None):
    pipeline, launches = cuda.CudaPipeline(SHAPE, SHAPE), []

    def work(stream):
        launches.append(stream)
        before(stream)
        kind = cuda._runtime().cudaMemcpyKind.cudaMemcpyDeviceToDevice
        cuda.call("cudaMemcpyAsync", pipeline.device_output, pipeline.device_input, pipeline.input.nbytes, kind, stream)

    pipeline.prepare(work)
    return pipeline, launches


def assert_carries_fresh_data(pipeline):
    for seed in range(3):
        pipeline.input[...] = np.random.default_rng(seed).random(SHAPE)
        pipeline.run()
        np.testing.assert_array_equal(pipeline.output, pipeline.input)


def test_graph_replay_carries_fresh_data_without_calling_the_work_again():
    pipeline, launches = copying_pipeline()
    assert_carries_fresh_data(pipeline)
    assert pipeline.replays_graph and len(launches) == 2
    assert len(set(launches)) == 1 and launches[0] != 0


def test_work_that_cannot_be_captured_runs_launch_by_launch():
    pipeline, _ = copying_pipeline(lambda stream: cuda.call("cudaStreamSynchronize", stream))
    assert_carries_fresh_data(pipeline)
    assert not pipeline.replays_graph


def test_host_buffers_are_pinned_and_closing_frees_the_device_buffers():
    pipeline, _ = copying_pipeline()

    def kind(address):
        return cuda.call("cudaPointerGetAttributes", address).type.name

    assert (kind(pipeline.input.ctypes.data), kind(pipeline.device_input)) == (
        "cudaMemoryTypeHost",
        "cudaMemoryTypeDevice",
    )
    pipeline.close()
    assert kind(pipeline.device_input) == kind(pipeline.device_output) == "cudaMemoryTypeUnregistered"
    with pytest.raises(cuda.CudaError, match="closed"):
        pipeline.run()


def test_a_failed_cuda_call_is_named():
    with pytest.raises(cuda.CudaError, match="cudaMalloc failed with cudaErrorMemoryAllocation"):
        cuda.call("cudaMalloc", 1 << 50)
    cuda._runtime().cudaGetLastError()


def test_the_gpu_is_described_as_torch_sees_it():
    assert cuda.gpu().name == torch.cuda.get_device_name()
    assert cuda.gpu().compute_capability == "{}.{}".format(*torch.cuda.get_device_capability())


@pytest.mark.parametrize(
    ("graph", "half", "tolerance"), [(False, False, 1e-5), (True, False, 1e-5), (True, True, 2e-3)]
)
def test_torch_on_cuda_agrees_with_the_processor(graph, half, tolerance):
    network = Checkpoint.untrained(catalog.load(Recipe, "models", "cfgmnet-narrow")).network.eval()
    backend = TorchBackend(network, SHAPE[1:], graph, half)
    for _ in range(2):
        backend.input[...] = (frame := 30 * torch.randn(SHAPE)).numpy()
        expected = network.probability(network(frame)).detach().numpy()
        np.testing.assert_allclose(backend.infer(), expected, rtol=10 * tolerance)


@pytest.mark.parametrize("half", [False, True])
def test_the_sparse_network_follows_its_targets_under_a_cuda_graph(half):
    checkpoint = Checkpoint.load("cfgmnet-edge")
    network = checkpoint.network.eval()
    preprocessing = changed(checkpoint.recipe.preprocessing, {"size": (256, 256)})
    predictor = Predictor(TorchBackend(network, preprocessing.shape, half=half), preprocessing, 0.5)
    for seed in (3, 4):  # so that a replay must choose other cells
        frame = demo_scene(seed, 256, 256)[0]
        planes = torch.from_numpy(preprocessing.planes(frame))[None]
        expected = network.probability(network(planes)).detach().numpy()[0, 0] > 0.5
        assert expected.any() and (predictor(frame).mask != expected).sum() <= 2


def test_training_on_cuda_learns(tmp_path):
    data = load_dataset(write_demo(tmp_path / "data", (24, 12, 1), (64, 64)))
    training = {"steps": 200, "minutes": None, "phases": [{"crop": 64, "batch": 16}], "learning_rate": 0.01}
    recipe = changed(
        catalog.load(Recipe, "models", "cfgmnet-cpu"), {"training": training, "preprocessing": {"size": (64, 64)}}
    )
    train(Checkpoint.untrained(recipe), data, tmp_path / "out.safetensors")
    run = Checkpoint.load(tmp_path / "out.safetensors").provenance.runs[0]
    assert run.device == torch.cuda.get_device_name() and run.tune["miou"] > 50


def test_the_fused_scan_agrees_with_ours():
    pytest.importorskip("mamba_ssm", reason="needs mamba-ssm")
    signal, step, write, read = (torch.rand(2, 70, width, device="cuda") for width in (8, 8, 4, 4))
    inputs = signal, step, -torch.rand(8, 4, device="cuda"), write, read
    torch.testing.assert_close(scan._fused_scan(*inputs), scan._pairwise_scan(*inputs), rtol=1e-4, atol=1e-4)


def test_an_rtx_build_is_verified_on_a_real_engine(edge, demo_data, tmp_path):
    pytest.importorskip("tensorrt", reason="needs TensorRT")
    pytest.importorskip("nncf", reason="needs NNCF")
    report = json.loads(edge("build", "--target", "rtx", "--data", demo_data, "--out", tmp_path / "b", "--json").out)
    assert report["status"] == "verified" and report["runtime"].startswith("TensorRT")
    assert all(candidate["p50_ms"] > 0 for candidate in report["candidates"].values())
    assert report["precision"] in report["layers"].values()
