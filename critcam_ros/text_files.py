"""Read user-supplied text and YAML files, with a size limit and one-line errors."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from critcam_ros.errors import InputError


@contextmanager
def prefix_errors(subject: object) -> Iterator[None]:
    """Prefix the message of any InputError in the block with `subject`, and replace its line breaks with spaces."""
    try:
        yield
    except InputError as error:
        raise InputError(" ".join(f"{subject}: {error}".splitlines())) from None


def read_text(path: str | Path, limit_mib: int = 1) -> str:
    """Return the text of a UTF-8 file. An unreadable, binary or oversized file raises InputError."""
    try:
        with Path(path).expanduser().open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read((limit_mib << 20) + 1)
    except OSError as error:
        raise InputError(error.strerror) from None
    if "\0" in text:
        raise InputError("not UTF-8 text")
    if len(text) > limit_mib << 20:
        raise InputError(f"larger than the limit of {limit_mib} MiB")
    return text


def parse_yaml(text: str) -> list[Any]:
    """Return the non-empty documents. Numbers remain strings, because YAML 1.1 misreads `1e0`, `010` and `1:30`."""
    normalized_text = text.replace("\N{NO-BREAK SPACE}", " ").expandtabs()
    try:
        return [document for document in yaml.load_all(normalized_text, _PlainDataLoader) if document is not None]
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        hint = " (some lines are indented with tabs)" if "\n\t" in text else ""
        raise InputError(f"{line}not valid YAML: {error.problem}{hint}") from None
    except InputError:
        raise
    except (yaml.YAMLError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"not valid YAML: {str(error).splitlines()[0]}") from None


class _PlainDataLoader(yaml.SafeLoader):
    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        # Tags such as !!opencv-matrix are ignored, so no object is constructed from one.
        if isinstance(node, yaml.SequenceNode):
            return [self.construct_object(item) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return self._construct_unique_mapping(node)
        if node.tag.endswith(":bool"):
            return self.bool_values.get(node.value.lower(), node.value)
        return None if node.tag.endswith(":null") else node.value

    def _construct_unique_mapping(self, node: yaml.MappingNode) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key, item in node.value:
            name = str(key.value).strip()
            value = self.construct_object(item)
            if mapping.setdefault(name, value) != value:
                raise InputError(f"line {key.start_mark.line + 1}: {name} is given twice, with different values")
        return mapping

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise InputError(f"line {self.peek_event().start_mark.line + 1}: YAML aliases are not supported, as in ROS")
        return super().compose_node(parent, index)
