import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from edge import Detector, EdgeError
from edge.bundle import replacement
from edge.bundle.engines import Engines
from edge.bundle.folder import Bundle
from edge.files import file_digest
from edge.gate import verify
from edge.runtime.registry import runtime_for


def contents(folder):
    return {path: file_digest(path) for path in folder.rglob("*") if path.is_file() and "edge-lock" not in path.name}


@pytest.fixture
def old(toy_bundle, tmp_path):
    return shutil.copytree(toy_bundle, tmp_path / "b")


def replace_with_marker(folder):
    replacement.check_destinations(folder)
    with replacement.draft_of(folder) as draft:
        (draft / "new").touch()
        replacement.publish(draft, folder)
        replacement.discard_failed(folder)


def test_a_bundle_with_only_its_own_files_is_replaced_and_its_neighbours_stay(old, tmp_path):
    for name in ("b/.DS_Store", f"b/engines/.{'0' * 32}.engine", ".b.draft/mine", ".b.replaced/mine", ".b.lock"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("x")
    replace_with_marker(old)
    remaining = {path.relative_to(tmp_path).as_posix() for path in contents(tmp_path) if path.read_text()[:1] != "#"}
    assert remaining == {"b/new", ".b.draft/mine", ".b.replaced/mine", ".b.lock"}


@pytest.mark.parametrize(
    "name",
    [
        *("notes.txt", ".env", ".gitignore", ".git/HEAD", "model.int8.onnx", "validation/mine.npz"),
        *("validation/.labels", "validation/more/a.png", "engines/trtexec.engine", "engines/my.cache"),
    ],
)
@pytest.mark.parametrize("folder", ["b", "b.failed"])
def test_a_users_file_inside_a_bundle_is_never_lost(old, tmp_path, folder, name):
    holder = old.rename(tmp_path / folder)
    (holder / name).parent.mkdir(exist_ok=True)
    (holder / name).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(EdgeError, match="not part of the bundle and would be lost"):
        replace_with_marker(tmp_path / "b")
    assert contents(tmp_path) == before


def test_only_a_failed_bundle_is_discarded_as_an_earlier_attempt(old, tmp_path):
    twin = old.rename(tmp_path / "b.failed")
    with pytest.raises(EdgeError, match="passed its gate"):
        replace_with_marker(tmp_path / "b")
    (twin / "report.json").write_text('{"status": "failed"}')
    replace_with_marker(tmp_path / "b")
    assert not twin.exists()


def test_a_folder_that_is_not_a_bundle_is_not_replaced(tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "a web app"}')
    with pytest.raises(EdgeError, match="is not a bundle"):
        replace_with_marker(tmp_path)


def test_a_swap_that_is_interrupted_leaves_the_bundle_as_it_was(old, monkeypatch):
    before, rename = contents(old), type(old).rename

    def rename_all_but_the_draft(source, destination):
        if source.name.endswith("draft"):
            raise KeyboardInterrupt
        return rename(source, destination)

    monkeypatch.setattr(type(old), "rename", rename_all_but_the_draft)
    with pytest.raises(KeyboardInterrupt):
        replace_with_marker(old)
    assert contents(old.parent) == before


def test_another_release_of_edge_does_not_trust_the_record(old):
    bundle = Bundle(old)
    engines = Engines(bundle, runtime_for(bundle.manifest.target))
    assert engines.verified()
    (record,) = old.glob("engines/verified.*")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"edge": "0.0.1"}))
    assert engines.verified() is None


def test_of_several_threads_that_open_an_unverified_bundle_one_gates_it(old, monkeypatch):
    shutil.rmtree(old / "engines")
    gate, gated = verify.verify, []
    monkeypatch.setattr(verify, "verify", lambda *arguments: gated.append(1) or gate(*arguments))
    with ThreadPoolExecutor(4) as pool:
        detectors = list(pool.map(Detector, [old] * 4))
    assert [detector.precision for detector in detectors] == ["fp32"] * 4 and len(gated) == 1
    replacement.check_replaceable(old)
