"""Reads XML into elements that know their file and line."""

from pathlib import Path
from typing import cast
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from edge.errors import EdgeError

PLACE = " place"  # No real attribute has a space in its name.


def read_xml(path: Path) -> Element:
    """Tags are in lower case, and without a namespace's prefix."""
    builder, parser = TreeBuilder(), expat.ParserCreate()

    def start(tag: str, attributes: dict[str, str]) -> None:
        builder.start(_plain(tag), attributes | {PLACE: f"{path}, line {parser.CurrentLineNumber}"})

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda tag: builder.end(_plain(tag))
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(path.read_bytes(), True)
    except expat.ExpatError as error:
        fault = expat.ErrorString(error.code)
        raise EdgeError(f"{path}, line {error.lineno}: this is not valid XML in UTF-8 ({fault}). Correct it.") from None
    except (ValueError, LookupError):
        raise EdgeError(f"{path} is in an encoding that cannot be read. Save it as UTF-8.") from None
    return builder.close()


def place_of(element: Element) -> str:
    return cast(str, element.get(PLACE))


def text_of(element: Element, path: str) -> str:
    return element.findtext(path, "").strip()


def _plain(tag: str) -> str:
    return tag.rpartition(":")[2].lower()
