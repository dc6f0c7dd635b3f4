"""The benchmarks run and write their page. No measured time is asserted."""

import json
import re
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from critcam_ros.classification.classifier import load_classifier
from critcam_ros.cli.main import main
from critcam_ros.evaluation.reference_methods import list_available_methods
from critcam_ros.simulation.sequences import render_sequence
from critcam_ros.training.paper import tables

from support.labelled_directories import save_labelled_directory
from support.recordings import write_video

ROOT_DIRECTORY = Path(__file__).resolve().parents[1]
# The root must not stay on sys.path, where its launch/ directory would pass for ROS's package of that name.
with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(ROOT_DIRECTORY)
    from benchmarks.clips import count_gaps, estimate_offsets, meets_criterion
    from benchmarks.context import Context, make_camera
    from benchmarks.page import Page, format_table
    from benchmarks.sections import GROUPS, SECTIONS

SECTION_BY_NAME = {section.name: section for section in SECTIONS}


def run_benchmarks(*arguments):
    command = [sys.executable, "-m", "benchmarks", "--quick", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT_DIRECTORY, capture_output=True, text=True)


def make_study_result():
    """Return a minimal result of `critcam study`, which itself takes too long for this test."""
    scores = {"mixed": 0.99, "by_scene": 0.98}
    return {
        "format": "critcam-study",
        "seed": 0,
        "pairs": {"good": 20, "critical": 10},
        "unsolved": 0,
        "offered": 30,
        "scenes": ["first", "second"],
        "information_gain": {"V": 0.7},
        "correlation": {metrics: {"pearson": 0.9, "spearman": 0.9} for metrics in tables.PAPER_PEARSON},
        "subsets": {"V": {"1": scores, "10": scores}},
        "classifiers": {"Random forest": {"V D K": scores, "all": scores}},
    }


def make_input_options(directory):
    """Write tiny clips and JSON results, and return the options that name them."""
    for name, motion in (("still", "hover"), ("turn", "yaw"), ("move", "sideways")):
        sequence = render_sequence(motion, frames=6, camera=make_camera(160, 120), speed=0.03)
        (directory / f"{name}_render").mkdir()
        write_video(directory / f"{name}_render" / "video.mp4", list(sequence.frames()), "libx264", "yuv420p")
    data = save_labelled_directory(sequence, directory / "data")
    for command, options in (
        ("evaluate", ["--rivals", "throttle"]),
        ("characterize", ["--clips", "1", "--frames", "4", "--sweeps", "flicker"]),
    ):
        assert main([command, str(data), *options, "--jobs", "1", "--out", str(directory / command)]) == 0
    (directory / "study.json").write_text(json.dumps(make_study_result()))
    return [
        *("--clips", directory),
        *("--evaluation", directory / "evaluate" / "evaluation.json"),
        *("--characterization", directory / "characterize" / "characterization.json"),
        *("--study", directory / "study.json"),
    ]


def test_quick_mode_writes_every_section_except_node_and_networks_groups(tmp_path):
    sections = [section for section in SECTIONS if section not in GROUPS["node"] + GROUPS["networks"]]
    if "colmap" not in list_available_methods():
        sections.remove(SECTION_BY_NAME["pairs-command"])
    page = tmp_path / "figures.md"
    process = run_benchmarks(*(section.name for section in sections), *make_input_options(tmp_path), "--page", page)
    assert process.returncode == 0, process.stderr
    text = page.read_text()
    assert re.findall("^### (.*)", text, re.MULTILINE) == [section.title for section in sections], process.stderr
    for section, body in zip(sections, re.split("^### .*", text, flags=re.MULTILINE)[1:], strict=True):
        assert re.search(r"^\| ---.*\n\|.*\d", body, re.MULTILINE), f"{section.name} has no table row with a number"
        assert f"python -m benchmarks {section.name} " in body
        assert f"NumPy {np.__version__}" in body
    assert str(tmp_path) not in text
    assert str(ROOT_DIRECTORY) not in text


def test_section_without_required_input_is_skipped(tmp_path):
    process = run_benchmarks("clips", "--page", tmp_path / "figures.md")
    assert (process.returncode, process.stderr) == (0, "clips: skipped: it needs --clips\n")
    assert not (tmp_path / "figures.md").exists()


def test_page_replaces_only_written_section(tmp_path):
    path = tmp_path / "figures.md"
    path.write_text("# Title\n\nIntroduction.\n")
    for name, body in (("poses", "old"), ("pairs", "#### Subheading\n\nunchanged"), ("poses", "new")):
        Page(path).write_section(SECTION_BY_NAME[name], body)
    lines = [line for line in path.read_text().splitlines() if line and not line.startswith("<!--")]
    assert lines == [
        *("# Title", "Introduction."),
        *("## Accuracy", "### Pairs", "#### Subheading", "unchanged"),
        *("## Graph", "### Pose errors", "new"),
    ]


def test_page_finds_and_removes_section_measured_on_other_code(tmp_path):
    path = tmp_path / "figures.md"
    path.write_text("# Title\n\n## Graph\n\n### Masks\n\nold\n<!-- code 0 -->\n")
    page = Page(path)
    page.write_section(SECTION_BY_NAME["pairs"], "new")
    assert page.find_stale_sections() == [SECTION_BY_NAME["masks"]]
    page.remove_sections(page.find_stale_sections())
    assert re.findall("^#.*", path.read_text(), re.MULTILINE) == ["# Title", "## Accuracy", "### Pairs"]


def test_table_escapes_text_and_leaves_nan_empty():
    table = format_table(["Name", "Count", "Rate", "Undefined"], [("a|<b>", 1234, 0.12345, np.nan)])
    assert table.splitlines()[2] == r"| a\|\<b> | 1,234 | 0.123 |  |"


def test_context_reads_training_scenes_from_model_provenance(tmp_path):
    shipped = load_classifier("default")
    for scene in ("included", "excluded"):
        replace(shipped, provenance={"scenes": ["included", "without_file"]}).save(tmp_path / f"{scene}.json")
    context = Context({"models": tmp_path}, True, tmp_path)
    assert context.is_training_scene("included")
    assert not context.is_training_scene("excluded")
    assert not context.is_training_scene("without_file")
    assert context.make_config("without_file").model == "default"


@pytest.mark.parametrize(
    ("motion_class", "counts", "expected"),
    [
        ("still", {"keyframes": 1, "bridges": 1}, True),
        ("still", {"keyframes": 2}, False),
        ("still", {"bridges": 3}, False),
        ("still", {"frames": 0}, False),
        ("turn", {"keyframes": 1, "bridges": 15}, True),
        ("turn", {"bridges": 16}, False),
        ("turn", {"gaps": 1}, False),
        ("turn", {"segments": 1}, False),
        ("move", {"keyframes": 4, "bridges": 4}, True),
        ("move", {"keyframes": 3}, False),
        ("move", {"keyframes": 4, "bridges": 5}, False),
        ("move", {"keyframes": 4, "segments": 1}, False),
    ],
)
def test_clip_criterion_at_its_limits(motion_class, counts, expected):
    assert meets_criterion(motion_class, Counter({"frames": 100} | counts), duration_s=8) == expected


def test_pan_has_gap_only_without_intermediate_accepted_frame():
    texture = np.random.default_rng(0).integers(0, 256, (64, 200), np.uint8)
    offsets = estimate_offsets([texture[:, left : left + 100] for left in range(0, 100, 10)])
    assert count_gaps(offsets, [0]) == 1
    assert count_gaps(offsets, [0, 5]) == 0
