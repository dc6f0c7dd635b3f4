"""Detect a kernel module that is not compiled, or whose source has changed since. setup.py runs this file too."""

import re
import zlib
from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).parent
_CIMPORT_PATTERN = re.compile(rb"^from (critcam_ros\S+) cimport", re.MULTILINE)


def compute_source_digest(module_name: str) -> int:
    """Return the CRC-32 of a kernel module's .py and .pxd files, and of all the .pxd files that those cimport."""
    digest = zlib.crc32(_read_source(module_name, ".py"))
    names = [module_name]
    for name in names:
        declarations = _read_source(name, ".pxd")
        digest = zlib.crc32(declarations, digest)
        names.extend(sorted({match.decode() for match in _CIMPORT_PATTERN.findall(declarations)} - set(names)))
    return digest


def check_build(module_name: str, built_digest: int | None) -> None:
    """Raise ImportError unless `built_digest`, which is None in an uncompiled module, is that of the sources."""
    if built_digest != compute_source_digest(module_name):
        fault = "is not compiled for this Python" if built_digest is None else "has changed since it was compiled"
        raise ImportError(f"{module_name} {fault}; run `make venv`, `colcon build` or `pip install` again")


def _read_source(module_name: str, suffix: str) -> bytes:
    return PACKAGE_DIRECTORY.joinpath(*module_name.split(".")[1:]).with_suffix(suffix).read_bytes()
