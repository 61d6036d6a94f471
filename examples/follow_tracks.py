"""Feeds the tracks in a video to your own code: `python follow_tracks.py BUNDLE VIDEO`."""

import sys

import cv2

from edge import Detector
from edge.tracking import Track


def on_new_target(track: Track, seconds: float) -> None:
    """Replace this with your own action, such as pointing a second camera."""
    print(
        f"{seconds:.2f} s: target {track.id} at ({track.x:.0f}, {track.y:.0f}), "
        f"moving by ({track.vx:+.0f}, {track.vy:+.0f}) pixels a second"
    )


def main(bundle: str, video: str) -> None:
    capture = cv2.VideoCapture(video)
    if not capture.isOpened():
        sys.exit(f"{video} cannot be opened.")
    announced = set()
    with Detector(bundle) as detector:
        stream = detector.stream(fps=capture.get(cv2.CAP_PROP_FPS) or 30)
        while capture.grab():
            _, frame = capture.retrieve()
            seconds = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            for track in stream(frame, seconds=seconds).tracks:
                if track.moving and track.id not in announced:
                    announced.add(track.id)
                    on_new_target(track, seconds)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
