"""Measure the named sections, and rewrite only those in docs/figures.md. CRITCAM_MODEL is ignored."""

import argparse
import pkgutil
import sys
import tempfile
from pathlib import Path

import cv2

from benchmarks import ROOT_DIRECTORY
from benchmarks.context import Context, SectionSkipped
from benchmarks.page import Page, describe_environment
from benchmarks.sections import GROUPS, SECTIONS, Section
from benchmarks.timing import time_call
from critcam_ros import InputError

DEFAULT_PAGE = ROOT_DIRECTORY / "docs" / "figures.md"
DEFAULT_SECTIONS = ("accuracy", "library")
INPUT_OPTIONS = {  # the placeholder and the help, by option
    "data": ("DATA", "a directory of labelled sequences (docs/evaluation.md); default: renders"),
    "clips": ("CLIPS", "a directory of still_*, turn_* and move_* directories, each with a video.mp4"),
    "models": ("MODELS", "a directory of SCENE.json files; a scene without one uses the shipped model"),
    "small-disk": ("SMALL_DISK", "an empty directory on a file system that may be filled, such as a 1 MiB tmpfs"),
    "evaluation": ("EVALUATION_JSON", "evaluation.json of `critcam evaluate`"),
    "characterization": ("CHARACTERIZATION_JSON", "characterization.json of `critcam characterize`"),
    "study": ("STUDY_JSON", "the output file of `critcam study`"),
}


def main() -> None:
    arguments = _parse_arguments()
    inputs = {option: path for option in INPUT_OPTIONS if (path := getattr(arguments, option.replace("-", "_")))}
    page_path = arguments.page or (None if arguments.quick else DEFAULT_PAGE)
    page = Page(page_path) if page_path else None
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as directory:
        context = Context(inputs, arguments.quick, Path(directory))
        for section in _select_sections(arguments.sections or ([] if arguments.prune else DEFAULT_SECTIONS)):
            try:
                body, duration = time_call(_measure_section, section, context)
            except SectionSkipped as reason:
                print(f"{section.name}: skipped: {reason}", file=sys.stderr)
                continue
            except InputError as error:
                sys.exit(f"{section.name}: {error}")
            print(f"### {section.title}\n\n{body}\n", flush=True)
            print(f"{section.name}: {duration.cpu_s:.1f} s of CPU time", file=sys.stderr)
            if page:
                page.write_section(section, body)
    if page and (stale_sections := page.find_stale_sections()):
        names = " ".join(section.name for section in stale_sections)
        if arguments.prune:
            page.remove_sections(stale_sections)
        remedy = "removed" if arguments.prune else "measure them again, or remove them with --prune"
        print(f"measured on other code: {names}; {remedy}", file=sys.stderr)


def _parse_arguments() -> argparse.Namespace:
    listing = (f"  {group}: {' '.join(section.name for section in sections)}" for group, sections in GROUPS.items())
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="groups and their sections:\n" + "\n".join(listing),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"a section or a group; default: {' '.join(DEFAULT_SECTIONS)}"
    )
    for option, (placeholder, description) in INPUT_OPTIONS.items():
        parser.add_argument(f"--{option}", type=_parse_existing_path, metavar=placeholder, help=description)
    parser.add_argument("--page", type=Path, metavar="FILE", help="the page to rewrite; default: docs/figures.md")
    parser.add_argument("--quick", action="store_true", help="use tiny inputs, and write no page unless --page is set")
    parser.add_argument("--prune", action="store_true", help="remove the sections that were measured on other code")
    arguments = parser.parse_intermixed_args()
    if unknown_names := set(arguments.sections) - {*GROUPS, *(section.name for section in SECTIONS)}:
        parser.error(f"unknown section {min(unknown_names)!r}; expected one of those that --help lists")
    return arguments


def _parse_existing_path(text: str) -> Path:
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"{text}: no such file or directory")
    return Path(text).resolve()


def _select_sections(names: list[str] | tuple[str, ...]) -> list[Section]:
    return [section for group, sections in GROUPS.items() for section in sections if {group, section.name} & {*names}]


def _measure_section(section: Section, context: Context) -> str:
    """Return the section's Markdown: its method and tables, then its command and environment."""
    if section.required_input and section.required_input not in context.inputs:
        raise SectionSkipped(f"it needs --{section.required_input}")
    blocks = list(pkgutil.resolve_name(f"benchmarks.{section.function}")(context))
    options = [
        f"--{option} {INPUT_OPTIONS[option][0]}"
        for option in context.inputs
        if option in (section.required_input, *section.optional_inputs)
    ]
    command = " ".join(["python -m benchmarks", section.name, *options, *(["--quick"] if context.is_quick else [])])
    return "\n\n".join([*blocks, f"```sh\n{command}\n```", describe_environment()])
