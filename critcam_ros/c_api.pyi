# For ruff and mypy, a `*_kernels.py` file imports from here the C names that its .pxd file declares or cimports.
# The import stands under `if False`, the only condition that Cython 0.29 removes before it resolves names.

from typing import Any

def __getattr__(name: str) -> Any: ...
