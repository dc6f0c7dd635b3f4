"""The benchmarks, which write docs/figures.md. Run `python -m benchmarks --help` in the repository root."""

import sys
from pathlib import Path

ROOT_DIRECTORY = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT_DIRECTORY / "test"))  # for the package `support`
