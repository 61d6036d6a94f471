"""The programs in examples/. ROS 2 is not installed, so its node runs against stand-ins."""

import re
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace as Space

import pytest

from edge.data.demo import demo_clip, write_demo_clip

EXAMPLES = Path(__file__).parent.parent / "examples"


def clip():
    return demo_clip(30, 128, 96, targets=2)


def test_following_tracks_announces_each_target_once(built_bundle, tmp_path, monkeypatch, capsys):
    video = write_demo_clip(tmp_path / "clip.mkv", clip())
    monkeypatch.setattr(sys, "argv", ["follow_tracks.py", str(built_bundle), str(video)])
    runpy.run_path(str(EXAMPLES / "follow_tracks.py"), run_name="__main__")
    assert sorted(re.findall(r"target (\d+) at", capsys.readouterr().out)) == ["1", "2"]


def test_the_ros_node_publishes_the_tracks_of_each_image(built_bundle, monkeypatch):
    published, frames = [], list(clip())

    class Node:
        def __init__(self, name):
            self.callbacks = {}

        def declare_parameter(self, name, default):
            return Space(value={"bundle": str(built_bundle)}.get(name, default))

        def create_publisher(self, kind, topic, quality):
            return Space(publish=published.append)

        def create_subscription(self, kind, topic, callback, quality):
            self.callbacks[topic] = callback

    def spin(node):
        for index, (frame, _) in enumerate(frames):
            header = Space(stamp=Space(sec=1_700_000_000, nanosec=index * 33_333_333))
            node.callbacks["image"](Space(header=header, encoding="mono8", pixels=frame))
        raise KeyboardInterrupt

    modules = {
        "rclpy": Space(init=lambda: None, spin=spin, try_shutdown=lambda: None),
        "rclpy.executors": Space(ExternalShutdownException=InterruptedError),
        "rclpy.node": Space(Node=Node),
        "rclpy.qos": Space(QoSProfile=Space, ReliabilityPolicy=Space(BEST_EFFORT=2)),
        "cv_bridge": Space(CvBridge=lambda: Space(imgmsg_to_cv2=lambda image, encoding: image.pixels)),
        "sensor_msgs.msg": Space(Image=Space),
        "std_msgs.msg": Space(Header=Space),
        "vision_msgs.msg": Space(
            Detection2DArray=Space,
            Detection2D=lambda **given: Space(**given, results=[], bbox=Space(center=Space(position=Space()))),
            ObjectHypothesisWithPose=lambda: Space(hypothesis=Space()),
        ),
    }
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)
    runpy.run_path(str(EXAMPLES / "ros2_node.py"), run_name="__main__")

    assert len(published) == len(frames)
    detections = sorted(published[-1].detections, key=lambda detection: detection.bbox.center.position.y)
    assert sorted(detection.id for detection in detections) == ["1", "2"]
    for detection, box in zip(detections, frames[-1][1].boxes, strict=True):
        centre, size = detection.bbox.center.position, (detection.bbox.size_x, detection.bbox.size_y)
        assert (centre.x, centre.y) == pytest.approx((box.left + box.width / 2, box.top + box.height / 2), abs=2)
        numbers = centre.x, centre.y, *size, detection.results[0].hypothesis.score
        assert all(type(number) is float for number in numbers)  # ROS refuses any other type.
