"""Format Markdown, and replace sections of the page."""

import hashlib
import math
import os
import platform
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np
import scipy

import critcam_ros
from benchmarks.sections import GROUPS, SECTIONS, Section


class Page:
    """An introduction, then a `##` heading per group and a `###` heading per measured section."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._code_marker = f"<!-- code {_compute_code_digest()} -->"

    def write_section(self, section: Section, body: str) -> None:
        introduction, bodies = self._read_parts()
        self._write_parts(introduction, bodies | {section.title: f"{body}\n{self._code_marker}"})

    def remove_sections(self, sections: Iterable[Section]) -> None:
        introduction, bodies = self._read_parts()
        for section in sections:
            del bodies[section.title]
        self._write_parts(introduction, bodies)

    def find_stale_sections(self) -> list[Section]:
        """Return the sections that were measured with other source files or shipped models than the present ones."""
        _, bodies = self._read_parts()
        stale_titles = {title for title, body in bodies.items() if self._code_marker not in body}
        return [section for section in SECTIONS if section.title in stale_titles]

    def _read_parts(self) -> tuple[str, dict[str, str]]:
        """Return the introduction, and each section's body by its title."""
        text = self._path.read_text(encoding="utf-8") if self._path.exists() else "# Measured figures"
        introduction, *parts = re.split(r"^(###? .*)$", text, flags=re.MULTILINE)
        bodies = {
            heading.removeprefix("### "): body.strip()
            for heading, body in zip(parts[::2], parts[1::2], strict=True)
            if heading.startswith("### ")
        }
        return introduction.strip(), bodies

    def _write_parts(self, introduction: str, bodies: dict[str, str]) -> None:
        blocks = [introduction]
        for group, sections in GROUPS.items():
            if titles := [section.title for section in sections if section.title in bodies]:
                blocks += [f"## {group.capitalize()}", *(f"### {title}\n\n{bodies[title]}" for title in titles)]
        self._path.write_text("\n\n".join(blocks) + "\n", encoding="utf-8")


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a Markdown table. A float has three significant digits; None and NaN give an empty cell."""
    return "\n".join(f"| {' | '.join(map(format_cell, row))} |" for row in (header, ["---"] * len(header), *rows))


def format_cell(value: object) -> str:
    """Return the Markdown of one value. Text is escaped, as it may be a directory's name."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float):
        return f"{value:.3g}" if abs(value) < 100 else f"{value:,.0f}"
    if isinstance(value, (int, np.integer)):
        return f"{value:,}"
    return re.sub(r"([\\|<\[*`])", r"\\\1", " ".join(str(value).split()))


def format_percentage(fraction: float | None) -> str:
    """Return a fraction as a percentage; empty for None or NaN."""
    return "" if fraction is None or math.isnan(fraction) else f"{fraction:.1%}"


def describe_environment() -> str:
    """Return one line with the processor and the library versions."""
    model_names = re.findall(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return (
        f"{model_names[0] if model_names else platform.machine()}, {len(os.sched_getaffinity(0))} cores; "
        f"Python {platform.python_version()}, NumPy {np.__version__}, SciPy {scipy.__version__}, "
        f"OpenCV {cv2.__version__}."
    )


def _compute_code_digest() -> str:
    package_directory = Path(critcam_ros.__file__).parent
    paths = [path for pattern in ("*.py", "*.json", "presets/*.yaml") for path in package_directory.rglob(pattern)]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()[:12]
