"""The choice of the PyTorch device."""

from __future__ import annotations

import torch

from critcam_ros.errors import InputError


def select_device(name: str = "auto") -> torch.device:
    """Return the device `cpu` or `cuda`. `auto` is `cuda` if it is available."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    elif name == "cuda" and not torch.cuda.is_available():
        raise InputError("--device is cuda, but PyTorch finds no CUDA device; expected cpu or auto")
    return torch.device(name)
