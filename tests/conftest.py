import json
import os
import shutil
import signal
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from io import StringIO
from pathlib import Path

import pytest
from hypothesis import settings

from edge.cli.main import main
from edge.data.demo import write_demo
from edge.gate import verify

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@dataclass
class Finished:
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def error(self):
        """The one line in which a command says what is wrong."""
        assert "Traceback" not in self.err
        return self.err.strip().splitlines()[-1]


@pytest.fixture(scope="session", autouse=True)
def private_cache_and_brief_timing(tmp_path_factory):
    verify.CHOOSING_SECONDS, verify.GATING_SECONDS = 0.15, 0.03
    os.environ["EDGE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def edge():
    """Runs the command line in this process, and checks its exit code."""

    def run(*arguments, code=0):
        out, err, handler = StringIO(), StringIO(), signal.getsignal(signal.SIGTERM)
        with pytest.MonkeyPatch.context() as patch, redirect_stdout(out), redirect_stderr(err):
            patch.setattr(sys, "argv", ["edge", *map(str, arguments)])
            try:
                with pytest.raises(SystemExit) as stop:
                    main()
            finally:
                signal.signal(signal.SIGTERM, handler)
        assert (stop.value.code or 0) == code, out.getvalue() + err.getvalue()
        return Finished(out.getvalue(), err.getvalue())

    return run


@pytest.fixture(scope="session")
def real_data():
    if "EDGE_TEST_DATA" not in os.environ:
        pytest.skip("EDGE_TEST_DATA does not name the public data sets")
    return Path(os.environ["EDGE_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def device_python():
    if "EDGE_TEST_DEVICE_PYTHON" not in os.environ:
        pytest.skip("EDGE_TEST_DEVICE_PYTHON does not name a Python with only the device side")
    return os.environ["EDGE_TEST_DEVICE_PYTHON"]


@pytest.fixture(scope="session")
def toy_bundle(edge, tmp_path_factory):
    """A verified bundle of a hand-set spot detector, which needs no build. Shared: do not change it."""
    out = shutil.copytree(Path(__file__).with_name("formats") / "bundle-1", tmp_path_factory.mktemp("bundles") / "toy")
    edge("verify", out)
    return out


@pytest.fixture(scope="session")
def demo_data(tmp_path_factory):
    return write_demo(tmp_path_factory.mktemp("data") / "scenes", (16, 16, 24), (96, 96))


@pytest.fixture(scope="session")
def built_bundle(edge, demo_data, tmp_path_factory):
    """Shared: do not change it."""
    out = tmp_path_factory.mktemp("bundles") / "cpu"
    edge("build", "--target", "cpu", "--data", demo_data, "--out", out)
    return out


@pytest.fixture
def bundle(built_bundle, tmp_path):
    return Path(shutil.copytree(built_bundle, tmp_path / "bundle"))


@pytest.fixture(scope="session")
def sirst_bundle(edge, real_data, tmp_path_factory):
    out = tmp_path_factory.mktemp("bundles") / "sirst"
    edge("build", "--target", "cpu", "--data", real_data / "SIRST", "--out", out)
    return out
