"""The manual's references to pages, source files and command lines are valid."""

import argparse
import re
import shlex
from importlib import import_module
from pathlib import Path

import pytest

ROOT_DIRECTORY = Path(__file__).parents[1]
PACKAGE_DIRECTORY = ROOT_DIRECTORY / "critcam_ros"
PAGE_PATHS = [ROOT_DIRECTORY / "README.md", ROOT_DIRECTORY / "CHANGELOG.md", *sorted(ROOT_DIRECTORY.glob("docs/*.md"))]
CODE_BLOCK_PATTERN = re.compile(r"^```.*?^```$", re.DOTALL | re.MULTILINE)


def read_prose(path):
    return CODE_BLOCK_PATTERN.sub("", path.read_text())


def find_anchors(path):
    """Return the anchors that GitHub generates for the page's headings."""
    headings = re.findall(r"^#+ (.+)$", read_prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def find_command_lines():
    """Return the text after `critcam` of each command line in a code block."""
    code = "\n".join(block for path in PAGE_PATHS for block in CODE_BLOCK_PATTERN.findall(path.read_text()))
    return re.findall(r"^(?:\S+/)?critcam (.+)$", code.replace("\\\n", " "), re.MULTILINE)


def find_source_paths():
    """Return the manual's Python files, and its paths that start with a directory of the repository or the package."""
    entries = [*ROOT_DIRECTORY.iterdir(), *PACKAGE_DIRECTORY.iterdir()]
    prefixes = tuple(f"{path.name}/" for path in entries if path.is_dir() and not path.name.startswith(".venv"))
    text = "\n".join(path.read_text() for path in PAGE_PATHS)
    text = re.sub(r"ros2 launch (?!critcam_ros)\S+ \S+", "", text)  # launch files of other packages
    tokens = set(re.findall(r"(?<=[\s`])[\w./-]*[\w/](?=[\s`.,;:])", text))
    return sorted(token for token in tokens if token.endswith(".py") or token.startswith(prefixes))


@pytest.mark.parametrize("page_path", PAGE_PATHS, ids=lambda path: path.name)
def test_relative_links_and_anchors_resolve(page_path):
    for target in re.findall(r"\]\((?!\w+:)([^)]+)\)", read_prose(page_path)):
        file_name, _, anchor = target.partition("#")
        target_path = page_path.parent / file_name if file_name else page_path
        assert target_path.exists(), target
        if anchor:
            assert anchor in find_anchors(target_path), target


def test_documented_command_lines_parse():
    command_lines = find_command_lines()
    assert command_lines
    for command_line in command_lines:
        command, *arguments = shlex.split(command_line.partition("--ros-args")[0], comments=True)
        parser = argparse.ArgumentParser(prog=f"critcam {command_line}", allow_abbrev=False)
        import_module(f"critcam_ros.cli.{command}").add_arguments(parser)
        _, unknown_arguments = parser.parse_known_args(arguments)
        assert unknown_arguments == [], command_line


def test_documented_source_paths_exist():
    source_paths = find_source_paths()
    base_directories = (ROOT_DIRECTORY, PACKAGE_DIRECTORY, ROOT_DIRECTORY / "launch")
    assert source_paths
    assert [path for path in source_paths if not any((base / path).exists() for base in base_directories)] == []


def test_manual_needs_no_directory_outside_repository():
    assert [path.name for path in PAGE_PATHS if "../shared" in path.read_text()] == []
