"""Group sequences into scenes, the unit by which training and tuning hold data out."""

from __future__ import annotations

from fnmatch import fnmatchcase
from pathlib import Path

from critcam_ros.errors import InputError
from critcam_ros.text_files import parse_yaml, prefix_errors, read_text


def get_scene_name(sequence_name: str, scenes: str | Path | None) -> str:
    """Return the first scene in the YAML file `scenes` with a pattern that matches, or else `sequence_name`."""
    if not scenes:
        return sequence_name
    with prefix_errors(scenes):
        groups = (parse_yaml(read_text(scenes)) or [None])[0]
        if not isinstance(groups, dict) or not all(isinstance(value, (str, list)) for value in groups.values()):
            raise InputError("expected lines of `scene: [name patterns]`")
    for scene, value in groups.items():
        patterns = [value] if isinstance(value, str) else value
        if any(fnmatchcase(sequence_name, str(pattern)) for pattern in patterns):
            return scene
    return sequence_name
