"""Follows detections from frame to frame: detections in, tracks out."""

from edge.tracking.track import Track
from edge.tracking.tracker import Tracker

__all__ = ["Track", "Tracker"]
