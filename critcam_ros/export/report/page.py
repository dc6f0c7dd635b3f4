"""Render a report template as one HTML file that loads nothing, with users' text escaped."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import jinja2
import numpy as np

from critcam_ros.export.keyframe_images import read_thumbnail
from critcam_ros.export.report.formatting import format_duration

REPORT_FILE_NAME = "report.html"
MAX_THUMBNAIL_COUNT = 96
_TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
Item = TypeVar("Item")


class ProblemRow(NamedTuple):
    """A range of frames to capture again, as the page lists it."""

    first: int
    last: int
    label: str  # the photos' file names, or the times
    problem: str
    advice: str
    is_harmless: bool = False


class Thumbnail(NamedTuple):
    file: str  # relative to the page
    jpeg_base64: str
    caption: str
    name: str = ""  # of the input photo
    css_class: str = ""


def write_page(directory: Path, template_name: str, **variables: object) -> None:
    """Write REPORT_FILE_NAME. The content security policy admits only the 3D view's own script, by its hash."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATE_DIRECTORY),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["format_duration"] = format_duration
    script = (_TEMPLATE_DIRECTORY / "scene_view.js").read_text("utf-8")
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = environment.get_template(template_name).render(script=script, script_hash=script_hash, **variables)
    (directory / REPORT_FILE_NAME).write_text(page, "utf-8", "replace", newline="\n")


def encode_thumbnail(path: Path, longer_side_px: int = 0) -> str:
    """Return the thumbnail of an image file, whose longer side is `longer_side_px`, as a JPEG in base64."""
    return base64.b64encode(read_thumbnail(path, longer_side_px)).decode()


def select_evenly(items: Sequence[Item], max_count: int) -> list[Item]:
    """Return at most `max_count` evenly spaced items, from the first to the last."""
    indices = np.linspace(0, len(items) - 1, min(len(items), max_count)).round().astype(int)
    return [items[index] for index in indices]
