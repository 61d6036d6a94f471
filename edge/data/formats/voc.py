"""Pascal VOC: one XML file for each picture. Pixels count from 1, and a box includes its last pixel."""

from xml.etree.ElementTree import Element

import numpy as np

from edge.data.formats.markup import place_of, text_of
from edge.data.formats.values import box_around, checked_box, corners, flag, number, polygon_paint, stated_size
from edge.data.labels import Annotation, Box, Mark
from edge.errors import EdgeError


def read_voc(root: Element) -> Annotation:
    if root.tag != "annotation":
        raise EdgeError(f"{place_of(root)}: a Pascal VOC file starts with <annotation>, not <{root.tag}>. Replace it.")
    size = stated_size(text_of(root, "size/width"), text_of(root, "size/height"), place_of(root))
    return Annotation(tuple(map(_mark, root.findall("object"))), labelled_size=size)


def _mark(element: Element) -> Mark:
    place = place_of(element)
    polygon, bounds, point = element.find("polygon"), element.find("bndbox"), element.find("point")
    outline = None if polygon is None else _outline(polygon)
    if bounds is not None:
        left, top, right, bottom = _numbers(bounds, "xmin", "ymin", "xmax", "ymax")
        box = checked_box(left - 1, top - 1, right - left + 1, bottom - top + 1, place_of(bounds))
    elif outline is not None:
        box = box_around(outline)
    elif point is not None:
        x, y = _numbers(point, "x", "y")
        box = Box(x - 1, y - 1)
    else:
        raise EdgeError(f"{place}: the object has no <bndbox>, <polygon> or <point>. Add one, or remove the object.")
    paint = None if outline is None else polygon_paint([outline])
    return Mark(box, text_of(element, "name") or None, place, flag(text_of(element, "difficult"), place), paint)


def _outline(polygon: Element) -> np.ndarray:
    """Tools write either <x1>, <y1>, <x2> and so on, or <pt> elements with <x> and <y>."""
    values = [leaf.text for leaf in polygon.iter() if leaf.tag.rstrip("0123456789") in ("x", "y")]
    return corners(values, place_of(polygon)) - 1


def _numbers(element: Element, *tags: str) -> list[float]:
    return [number(text_of(element, tag), f"{place_of(element)}, <{tag}>") for tag in tags]
