"""The networks' file format: safetensors, with a format name, a version and JSON settings in the metadata."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from critcam_ros.errors import InputError


@dataclass(frozen=True)
class WeightsFormat:
    name: str
    version: int
    description: str  # for error messages: "a depth model"

    def write(self, path: Path, tensors: Mapping[str, torch.Tensor], settings: Mapping[str, Any]) -> None:
        """Write `tensors`, from any device, and the JSON-serializable `settings`."""
        metadata = {"format": self.name, "version": str(self.version), "settings": json.dumps(settings)}
        path.write_bytes(save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}, metadata))

    def read(self, path: Path) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
        """Return the tensors, on the CPU, and the settings. Raises InputError for any other format or version."""
        if not path.is_file():
            raise InputError(f"{path}: no such file; expected {self.description}")
        try:
            with safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                if metadata.get("format") != self.name:
                    raise InputError(f"{path} has the format {metadata.get('format')!r}; expected {self.description}")
                if metadata.get("version") != str(self.version):
                    raise InputError(f"{path} has format version {metadata.get('version')}; expected {self.version}")
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
            settings = json.loads(metadata["settings"])
        except (SafetensorError, KeyError, json.JSONDecodeError) as error:
            raise InputError(f"{path} is damaged or not safetensors ({error}); expected {self.description}") from None
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise InputError(f"{path} has weights that are not finite; expected {self.description}")
        return tensors, settings

    def matches(self, content: bytes) -> bool:
        """Return whether a file that starts with `content` has this format."""
        return f'"format":"{self.name}"'.encode() in content
