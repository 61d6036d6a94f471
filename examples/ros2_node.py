"""A ROS 2 node: sensor_msgs/Image on `image` in, vision_msgs/Detection2DArray on `tracks` out.

python3 ros2_node.py --ros-args -p bundle:=bundles/orin -p fps:=30.0 -r image:=/thermal/image_raw

It is written for ROS 2 Humble or later, but has been tested only against stand-ins for ROS's modules.
"""

import contextlib

import rclpy
from cv_bridge import CvBridge
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import Image
from std_msgs.msg import Header
from vision_msgs.msg import Detection2D, Detection2DArray, ObjectHypothesisWithPose

from edge import Detector
from edge.tracking import Track


class TrackingNode(Node):
    def __init__(self) -> None:
        super().__init__("edge_tracker")
        self.detector = Detector(self.declare_parameter("bundle", "bundle").value)
        self.stream = self.detector.stream(fps=self.declare_parameter("fps", 30.0).value)
        self.bridge = CvBridge()
        self.publisher = self.create_publisher(Detection2DArray, "tracks", 10)
        newest_only = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
        self.create_subscription(Image, "image", self.on_image, newest_only)

    def on_image(self, image: Image) -> None:
        # Grey frames keep their depth. Colour frames must be in OpenCV's order.
        encoding = "bgr8" if image.encoding.startswith(("rgb", "yuv")) else "passthrough"
        frame = self.bridge.imgmsg_to_cv2(image, encoding)
        seconds = image.header.stamp.sec + image.header.stamp.nanosec / 1e9
        tracks = self.stream(frame, seconds=seconds).tracks
        detections = [as_detection(track, image.header) for track in tracks]
        self.publisher.publish(Detection2DArray(header=image.header, detections=detections))


def as_detection(track: Track, header: Header) -> Detection2D:
    detection = Detection2D(header=header, id=str(track.id))
    left, top, width, height = track.box
    detection.bbox.center.position.x = left + (width - 1) / 2
    detection.bbox.center.position.y = top + (height - 1) / 2
    detection.bbox.size_x, detection.bbox.size_y = float(width), float(height)
    result = ObjectHypothesisWithPose()
    result.hypothesis.class_id = "moving" if track.moving else "stationary"
    result.hypothesis.score = track.score
    detection.results.append(result)
    return detection


def main() -> None:
    rclpy.init()
    node = TrackingNode()
    with node.detector, contextlib.suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(node)
    rclpy.try_shutdown()


if __name__ == "__main__":
    main()
