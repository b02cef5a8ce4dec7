"""What several readers need: JSON and XML with clear refusals, and the extent of turned shapes."""

import codecs
import math
import re
from pathlib import Path
from xml.etree import ElementTree

import defusedxml.ElementTree
import msgspec
from defusedxml import DefusedXmlException

from resight.errors import UserError
from resight.files import read_bytes

type Points = tuple[list[float], list[float]]
"""The xs and the ys."""


def read_json[T](file: str | Path, form: type[T], expected: str) -> T:
    return decode_json(read_bytes(Path(file)).removeprefix(codecs.BOM_UTF8), form, str(file), expected)


def decode_json[T](content: bytes | str | msgspec.Raw, form: type[T], where: str, expected: str) -> T:
    """Fields that `form` does not declare, such as masks and embedded images, are skipped without being built."""
    try:
        return msgspec.json.decode(content, type=form, strict=False)
    except msgspec.ValidationError as error:
        raise UserError(f"{where}: {error}. It should hold {expected}.") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        byte, text = re.search(r"\(byte (\d+)\)", str(error)), content.encode() if isinstance(content, str) else content
        near = f", near {bytes(text)[max(int(byte[1]) - 40, 0) : int(byte[1]) + 20]!r}" if byte else ""
        raise UserError(f"{where}: {error}{near}. Save it as whole UTF-8 JSON, with no NaN or Infinity.") from None


def convert[T](value: object, form: type[T], where: str, expected: str) -> T:
    """Like `decode_json`, for a part whose form is known only once the rest is read."""
    try:
        return msgspec.convert(value, form, strict=False)
    except msgspec.ValidationError as error:
        raise UserError(f"{where}: {error}. It should hold {expected}.") from None


def read_xml(file: str) -> ElementTree.Element:
    content = read_bytes(Path(file)).lstrip()
    try:
        # Entities are declared with "<!". Files without it can take the C parser, which is several times faster.
        plain = b"<!" not in content and b"\0" not in content
        root = ElementTree.fromstring(content) if plain else defusedxml.ElementTree.fromstring(content)
    except DefusedXmlException:
        raise UserError(f"{file}: declares XML entities, which are refused. Remove its DOCTYPE.") from None
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UserError(f"{file}: not valid XML: {error}. Correct it, and save it as UTF-8.") from None
    if root.tag.startswith("{"):
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
    return root


def around_box(x1: float, y1: float, x2: float, y2: float, degrees: float) -> Points:
    """The extent of a box that is turned about its centre."""
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    width, height = abs(x2 - x1), abs(y2 - y1)
    return _extent((x1 + x2) / 2, (y1 + y2) / 2, (width * cos + height * sin) / 2, (width * sin + height * cos) / 2)


def around_ellipse(x: float, y: float, x_radius: float, y_radius: float, degrees: float = 0) -> Points:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return _extent(x, y, math.hypot(x_radius * cos, y_radius * sin), math.hypot(x_radius * sin, y_radius * cos))


def _extent(x: float, y: float, across: float, down: float) -> Points:
    return [x - across, x + across], [y - down, y + down]
