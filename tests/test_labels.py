"""Every label format, read from files as tools and people write them."""

import json
import shutil

import cv2
import numpy as np
import pytest
import supervision as sv

from edge.data.datasets import load_dataset, load_datasets
from edge.data.demo import demo_clip, write_demo, write_demo_clip
from edge.data.samples import identify
from edge.errors import EdgeError

WIDTH, HEIGHT = 64, 48
CLASSES = ["bird", "drone"]
LABELS = [[(0, 10, 12, 5, 4), (1, 40, 30, 3, 7)], [], [(1, 0, 0, 4, 4), (0, 59, 44, 5, 4)]]  # class, then the box
BOXES = [[row[1:] for row in rows] for rows in LABELS]
ROWS = [(frame, *row) for frame, rows in enumerate(LABELS) for row in rows]
TABLE = "frame,x,y,w,h,class\n" + "".join(f"{f},{x},{y},{w},{h},{CLASSES[c]}\n" for f, c, x, y, w, h in ROWS)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())


def pictures(folder, name="{}.png"):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / name.format(number) for number in range(len(LABELS))]
    for number, path in enumerate(paths):
        cv2.imwrite(str(path), np.full((HEIGHT, WIDTH), number, np.uint8))
    return [str(path) for path in paths]


def video(root, count=3):
    write_demo_clip(root / "clip.mkv", demo_clip(count, WIDTH, HEIGHT, targets=0))
    (root / "clip.csv").unlink()


def oracle(root, masks=None):
    """The same labels in supervision, which writes YOLO, COCO and Pascal VOC."""
    annotations = {}
    for number, (path, rows) in enumerate(zip(pictures(root / "images"), LABELS, strict=True)):
        corners = np.array([(x, y, x + w, y + h) for _, x, y, w, h in rows], float).reshape(-1, 4)
        classes = np.array([row[0] for row in rows], int)
        annotations[path] = sv.Detections(corners, masks[number] if masks and rows else None, class_id=classes)
    return sv.DetectionDataset(CLASSES, list(annotations), annotations)


def yolo(root, masks=None):
    oracle(root, masks).as_yolo(annotations_directory_path=str(root / "labels"), data_yaml_path=str(root / "data.yaml"))


def coco(root, masks=None):
    oracle(root, masks).as_coco(annotations_path=str(root / "labels.json"))


def voc(root, masks=None):
    oracle(root, masks).as_pascal_voc(annotations_directory_path=str(root / "Annotations"))


def cvat_box(attribute, x, y, w, h):
    return f'<box {attribute} xtl="{x}" ytl="{y}" xbr="{x + w}" ybr="{y + h}"/>\n'


def cvat_images(root, shapes=None):
    pictures(root / "images")
    shapes = shapes or ["".join(cvat_box(f'label="{CLASSES[c]}"', *box) for c, *box in rows) for rows in LABELS]
    images = [f'<image id="{n}" name="{n}.png" width="64" height="48">\n{s}</image>' for n, s in enumerate(shapes)]
    write(root / "annotations.xml", f"<annotations>\n{''.join(images)}</annotations>")


def cvat_tracks(path, meta=""):
    tracks = ""
    for number, (frame, c, *box) in enumerate(ROWS):
        gone = cvat_box(f'frame="{frame + 1}" outside="1"', *box)
        tracks += f"""<track id="{number}" label="{CLASSES[c]}">{cvat_box(f'frame="{frame}"', *box)}{gone}</track>"""
    write(path, f"<annotations><meta><task>{meta}</task></meta>\n{tracks}</annotations>")


def cvat_video(root):
    video(root)
    cvat_tracks(root / "annotations.xml")


def cvat_video_as_pictures(root):
    pictures(root / "images", "frame_{:06}.png")
    cvat_tracks(root / "annotations.xml")


def table(root, text=TABLE):
    video(root)
    write(root / "clip.csv", text)


def stack(root):
    write(root / "clip.csv", TABLE)
    np.save(root / "clip.npy", np.zeros((3, HEIGHT, WIDTH), np.uint16))


def mot(root):
    video(root)
    write(root / "labels.txt", "\n".join(CLASSES))
    write(root / "clip.txt", "".join(f"{f + 1},7,{x + 1},{y + 1},{w},{h},1,{c + 1},1\n" for f, c, x, y, w, h in ROWS))


def samples(root, classes=()):
    splits = load_datasets([root], classes)
    found = sorted(splits.train + splits.tune + splits.test, key=lambda sample: sample.name)
    identify(found)
    return found


def boxes(root, classes=()):
    return [[box[:4] for box in sample.truth().boxes] for sample in samples(root, classes)]


def replace(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.mark.parametrize("form", [yolo, coco, voc, cvat_images, cvat_video, cvat_video_as_pictures, table, stack, mot])
def test_every_format_gives_the_same_boxes_and_classes(tmp_path, form):
    form(tmp_path)
    assert boxes(tmp_path) == BOXES
    assert boxes(tmp_path, ["DRONE"]) == [[(40, 30, 3, 7)], [], [(0, 0, 4, 4)]]
    assert all(sample.has_boxes and sample.truth().mask is None for sample in samples(tmp_path))
    with pytest.raises(EdgeError, match=r"'plane', which no label has. The classes are bird, drone"):
        boxes(tmp_path, ["plane"])


@pytest.mark.parametrize("form", [yolo, coco, voc])
def test_polygons_give_back_the_masks_that_they_were_traced_from(tmp_path, form):
    masks = [np.zeros((len(rows), HEIGHT, WIDTH), bool) for rows in LABELS]
    for frame_masks, rows in zip(masks, LABELS, strict=True):
        for mask, (_, x, y, w, h) in zip(frame_masks, rows, strict=True):
            mask[y : y + h, x : x + w] = True
            mask[y, x] = False
    form(tmp_path, masks)
    for sample, frame_masks in zip(samples(tmp_path), masks, strict=True):
        assert not sample.has_boxes and np.array_equal(sample.truth().mask, frame_masks.any(axis=0))


def edit_coco(root, **changes):
    coco(root)
    content = json.loads((root / "labels.json").read_text())
    content["annotations"] = [content["annotations"][0] | changes]
    (root / "labels.json").write_text(json.dumps(content, indent=1))


@pytest.mark.parametrize("compressed", [False, True])
def test_coco_run_length_masks(tmp_path, compressed):
    mask = np.zeros((HEIGHT, WIDTH), bool)
    mask[12:16, 10:15] = mask[2:40, 30] = mask[5, 50] = True
    edit_coco(tmp_path, segmentation={"size": [HEIGHT, WIDTH], "counts": sv.mask_to_rle(mask, compressed=compressed)})
    assert np.array_equal(samples(tmp_path)[0].truth().mask, mask)


def test_a_box_that_coco_repeats_as_a_polygon_stays_a_box(tmp_path):
    edit_coco(tmp_path, segmentation=[[10, 12, 15, 12, 15, 16, 10, 16]])
    assert boxes(tmp_path)[0] == [(10, 12, 5, 4)]


def test_cvat_outlines(tmp_path):
    polygon, ellipse = '<polygon label="a" points="1,1;3,1;1,3"/>', '<ellipse label="a" cx="9" cy="9" rx="3" ry="2"/>'
    cvat_images(tmp_path, [polygon, '<mask label="a" rle="1, 3, 2" left="5" top="7" width="3" height="2"/>', ellipse])
    triangle, runs, oval = (sample.truth().mask for sample in samples(tmp_path))
    assert triangle.sum() == 6 and np.argwhere(runs).tolist() == [[7, 6], [7, 7], [8, 5]]
    assert cv2.boundingRect(oval.view(np.uint8)) == (6, 7, 7, 5)


def test_beside_a_point_a_polygon_counts_as_its_box(tmp_path):
    cvat_images(tmp_path, ['<polygon label="a" points="1,1;3,1;1,4"/>', '<points label="a" points="5,6;7.5,8"/>', ""])
    assert boxes(tmp_path) == [[(1, 1, 2, 3)], [(5, 6, 0, 0), (7.5, 8, 0, 0)], []]


def test_only_a_cvat_track_of_several_frames_has_an_id(tmp_path):
    video(tmp_path)
    first, second = (cvat_box(f'frame="{frame}"', 1, 1, 2, 2) for frame in (0, 1))
    tracks = f'<track id="0" label="a">{first}{second}</track><track id="1" label="a">{first}</track>'
    write(tmp_path / "clip.xml", f"<annotations>{tracks}</annotations>")
    assert [[box.track for box in sample.truth().boxes] for sample in samples(tmp_path)] == [[0, None], [0], []]


def test_yolos_five_digits_give_whole_pixels_on_a_large_frame(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((32, 2999), np.uint8))
    write(tmp_path / "a.txt", "".join(f"0 {(x + 1.5) / 2999:.5f} 0.5 {3 / 2999:.5f} 0.25\n" for x in range(50)))
    assert boxes(tmp_path) == [[(x, 12, 3, 8) for x in range(50)]]


def test_points_and_ids_in_a_table(tmp_path):
    table(tmp_path, "ID,Frame,X,Y\na,0,5,6\nb,0,9.5,6\na,2,6,6\n,1,,\n")
    assert [s.truth().boxes for s in samples(tmp_path)] == [
        ((5, 6, 0, 0, 1), (9.5, 6, 0, 0, 2)),
        (),
        ((6, 6, 0, 0, 1),),
    ]


@pytest.mark.parametrize(
    ("form", "file", "old", "new"),
    [
        (table, "clip.csv", "bird", "DontCare"),
        (table, "clip.csv", "bird", "don't care"),
        (mot, "clip.txt", "5,4,1,", "5,4,0,"),
        (coco, "labels.json", '"iscrowd": 0', '"iscrowd": 1'),
        (voc, "Annotations/0.xml", "</name>", "</name><difficult>1</difficult>"),
        (cvat_images, "annotations.xml", '"/>', '"><attribute name="difficult">true</attribute></box>'),
    ],
)
def test_dont_care_and_difficult_boxes_are_void(tmp_path, form, file, old, new):
    form(tmp_path)
    replace(tmp_path / file, old, new)
    truth = samples(tmp_path)[0].truth()
    assert [box[:4] for box in truth.boxes] == [(40, 30, 3, 7)]
    assert truth.void[12:16, 10:15].all() and truth.void.sum() == 20


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TABLE.upper().replace("\n", "\r\n"),
        TABLE.replace(",", "\t").replace("\n", "\n\n"),
        "sep=;\n" + TABLE.replace(",", ";").replace(";10;", ";10,00;") + ";;;;;\n",
        "Labels by frame,,,\n,,,\n" + TABLE.replace(",", " , ").replace("\n", ",\r"),
        TABLE.replace("frame,x,y,w,h,class", '"Frame","X (px)","Y (px)","Width","Height","Label","Note"'),
        TABLE.replace("\n0,", "\n0.0,").replace("\n2,", "\n2.0,"),
    ],
)
def test_tables_as_spreadsheets_save_them(tmp_path, text):
    table(tmp_path, text)
    assert boxes(tmp_path) == BOXES


@pytest.mark.parametrize(
    ("form", "file", "old", "new", "message"),
    [
        (table, "clip.csv", "2,0,0", "3,0,0", "clip.csv, line 4: frame 3 is not in clip.mkv, whose frames are 0 to 2"),
        (table, "clip.csv", "0,40,", "0,64,", "clip.csv, line 3: .* outside its 64x48 frame"),
        (table, "clip.csv", "0,40,", "0,nan,", "clip.csv, line 3: 'nan' is not a number"),
        (table, "clip.csv", "0,40,", "0,40,5,", "clip.csv, line 3: the row has more cells"),
        (table, "clip.csv", "2,0,0", "1.002,0,0", "line 4: frame '1.002' could be read in two ways"),
        (table, "clip.csv", "3,7", "-3,7", "line 3: the box has a negative"),
        (table, "clip.csv", "w,h", "x2,y2", "line 1: a box needs its width and its height"),
        (table, "clip.csv", "frame,x,y,w,h,class\n", "", "line 1: there is no header"),
        (mot, "clip.txt", "1,7", "0,7", "clip.txt, line 1: frame 0 is not in clip.mkv, whose frames are 1 to 3"),
        (mot, "clip.txt", "1,2,1\n", "1,9,1\n", "clip.txt, line 2: class 9 is unknown"),
        (yolo, "labels/0.txt", "\n1 ", "\n2 ", "0.txt, line 2: class 2 is unknown. The classes are 0 bird, 1 drone"),
        (yolo, "labels/0.txt", "\n1 0.", "\n1 40.", "0.txt, line 2: the box is outside its frame"),
        (yolo, "data.yaml", "nc:", "nc: [", r"data.yaml, line \d+: this is not valid YAML"),
        (coco, "labels.json", '"category_id": 2', '"category_id": 5', r"labels.json, line \d+, id 2: class 5 is not"),
        (coco, "labels.json", "0.png", "9.png", r"labels.json, line \d+, id 1: '9.png' is not in"),
        (coco, "labels.json", '"width": 64', '"width": 128', "drawn on a 128x48 frame, but the frame is 64x48"),
        (voc, "Annotations/0.xml", "</name>", "", r"0.xml, line \d+: this is not valid XML"),
        (voc, "Annotations/0.xml", "<xmin>11", "<xmin>", r"0.xml, line \d+, <xmin>: a number is missing"),
        (cvat_images, "annotations.xml", '30" xbr="43" ybr="37', '60" xbr="43" ybr="67', "xml, line 4: .* outside"),
        (cvat_images, "annotations.xml", "<box", "<cuboid", "line 3: <cuboid> cannot be a target"),
    ],
)
def test_a_fault_is_named_with_its_file_and_line(tmp_path, form, file, old, new, message):
    form(tmp_path)
    replace(tmp_path / file, old, new)
    with pytest.raises(EdgeError, match=message):
        samples(tmp_path)


def test_a_missing_label_file_means_no_target_only_in_yolo(tmp_path):
    for form in (yolo, voc, table):
        form(tmp_path / form.__name__)
    (tmp_path / "yolo/labels/1.txt").unlink()
    assert boxes(tmp_path / "yolo") == BOXES
    for missing in ("voc/Annotations/1.xml", "table/clip.csv"):
        (tmp_path / missing).unlink()
        with pytest.raises(EdgeError, match=r"has no label file.*--empty"):
            load_dataset(tmp_path / missing.partition("/")[0])


def test_a_yolo_role_with_no_label_file_does_not_pass_for_empty(tmp_path):
    yolo(tmp_path / "train")
    pictures(tmp_path / "test/images")
    with pytest.raises(EdgeError, match=r"test/images/0.png has no label file"):
        load_dataset(tmp_path)


def test_frames_that_were_never_labelled_are_left_out(tmp_path, capsys):
    video(tmp_path, 16)
    write(tmp_path / "clip.csv", "frame,x,y\n" + "".join(f"{frame},5,5\n" for frame in (0, 3, 6, 12, 15)))
    assert sorted(sample.index for sample in samples(tmp_path)) == [0, 3, 6, 9, 12, 15]
    assert "one frame in every 3" in capsys.readouterr().err
    (tmp_path / "clip.csv").unlink()
    cvat_tracks(tmp_path / "clip.xml", "<start_frame>0</start_frame><stop_frame>4</stop_frame>")
    assert sorted(sample.index for sample in samples(tmp_path)) == [0, 1, 2, 3, 4]


def role_sizes(root):
    splits = load_dataset(root)
    return len(splits.train), len(splits.tune), len(splits.test)


@pytest.mark.parametrize("form", [yolo, coco, voc, cvat_images, table])
def test_role_folders(tmp_path, form):
    for role in ("train", "valid", "Test"):
        form(tmp_path / role)
    splits = load_dataset(tmp_path)
    for role, part in (("train", splits.train), ("valid", splits.tune), ("Test", splits.test)):
        assert all(tmp_path / role in sample.image.parents for sample in part)
        assert [[box[:4] for box in sample.truth().boxes] for sample in part] == BOXES
    assert role_sizes(tmp_path / "Test") == (0, 0, 3) and role_sizes(tmp_path / "valid") == (1, 1, 1)
    assert len(load_datasets([tmp_path / "train", tmp_path / "valid"]).tune) == 4


def test_data_yaml_names_the_roles(tmp_path):
    yolo(tmp_path / "source")
    for kind in ("images", "labels"):
        for folder in ("day", "night", "fog"):
            shutil.copytree(tmp_path / "source" / kind, tmp_path / "set" / kind / folder)
    description = "names: [bird, no]\ntrain: [../images/day, C:\\set\\images\\fog]\nval: images/night\ntest:\n"
    write(tmp_path / "set/data.yaml", description)
    splits = load_datasets([tmp_path / "set/data.yaml"], ["no"])
    assert {sample.recording for sample in splits.tune} == {"set/night"} and len(splits.train + splits.test) == 6


def test_coco_files_name_the_roles(tmp_path):
    coco(tmp_path / "source")
    for role in ("train2017", "val2017"):
        shutil.copytree(tmp_path / "source/images", tmp_path / "set" / role)
        write(tmp_path / f"set/annotations/instances_{role}.json", (tmp_path / "source/labels.json").read_text())
    assert role_sizes(tmp_path / "set") == (2, 3, 1)


def test_sirst_v2(tmp_path):
    source, root = write_demo(tmp_path / "source", (4, 2, 2), (32, 32)), tmp_path / "set"
    for old, new in (("images", "mixed"), ("images", "images/targets"), ("masks", "annotations/masks")):
        shutil.copytree(source / old, root / new)
    for role in ("train", "val", "test"):
        write(root / f"splits/{role}_full.txt", (source / f"{role}.txt").read_text())
    write(root / "splits/test_v1fullv2target.txt", "scene7")
    (root / "annotations/masks/scene7.png").rename(root / "annotations/masks/scene7_pixels0.png")
    for background in ("scene6", "scene5"):
        (root / f"annotations/masks/{background}.png").unlink()
    write(root / "annotations/bboxes/scene6.xml", "<annotation/>")
    write(root / "splits/v2background.txt", "scene5")
    assert role_sizes(root) == (4, 2, 2)
    assert not any(sample.truth().mask.any() for sample in samples(root)[5:7])


def test_kinds_of_label_mix_and_sets_of_one_name_stay_apart(tmp_path):
    roots = [tmp_path / "a/set", tmp_path / "b/set", write_demo(tmp_path / "masked", (1, 1, 1), (32, 32))]
    table(roots[0])
    mot(roots[1])
    pictures(roots[0] / "nothing")
    splits = load_datasets(roots, ["bird"], empty=[roots[0] / "nothing"])
    found = [(sample.recording, sample.has_boxes) for sample in splits.test]
    assert found == [("set/clip.mkv", True), ("set-2/clip.mkv", True), (None, False), (None, False)]
    assert not splits.test[-1].truth().mask.any()


@pytest.mark.slow
def test_hit_uav_as_published(real_data):
    splits = load_datasets([real_data / "HIT-UAV-sample"], ["Person"])
    truths = [sample.truth() for sample in splits.train + splits.tune + splits.test]
    assert (len(splits.train), len(splits.tune), len(splits.test)) == (40, 10, 10)
    assert sum(len(truth.boxes) for truth in truths) == 250  # Five more are marked as difficult.
