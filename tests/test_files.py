import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

from edge import Detector
from edge.files import replacing
from edge.progress import say


def test_threads_that_write_one_file_at_once_each_leave_it_whole(tmp_path):
    all_have_drafts = threading.Barrier(4)

    def write(letter):
        with replacing(tmp_path / "file.txt") as draft:
            draft.write_text(letter * 100)
            all_have_drafts.wait(10)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, "abcd"))
    assert [path.name for path in tmp_path.iterdir()] == ["file.txt"]
    assert (tmp_path / "file.txt").read_text() in [letter * 100 for letter in "abcd"]


def test_four_threads_may_open_one_bundle_that_is_not_yet_verified(request, tmp_path):
    bundle = shutil.copytree(request.path.parent / "formats/bundle-1", tmp_path / "bundle")
    with ThreadPoolExecutor(4) as pool:
        assert [detector.precision for detector in pool.map(Detector, [bundle] * 4)] == ["fp32"] * 4


def test_control_characters_in_a_message_are_spelled_out(capsys):
    say("熱\x1b[2J\r\x9b\u202e\udce9.png is bad.\nReplace it.")
    assert capsys.readouterr().err == "熱\\x1b[2J\\r\\x9b\\u202e\\udce9.png is bad.\nReplace it.\n"
