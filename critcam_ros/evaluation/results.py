"""Write the output directories of `evaluate`, `characterize` and `tune`."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from critcam_ros import __version__
from critcam_ros.config.parameter_files import dump_parameters
from critcam_ros.evaluation.plots import plot_confidence, plot_evaluation, plot_sweeps, plot_tuning
from critcam_ros.export.output_files import create_outputs
from critcam_ros.export.run_directory import require_empty_directory

FORMAT_VERSION = 1
PARAMETER_FILE_NAME = "params.yaml"


def create_output_directory(directory: Path) -> None:
    """Create `directory`. Raises InputError if it exists and is not empty."""
    require_empty_directory(directory)
    directory.mkdir(parents=True, exist_ok=True)


def save_evaluation(result: Mapping[str, Any], directory: Path) -> None:
    """Write the result of `evaluate_recordings` as evaluation.json and evaluation.png."""
    with create_outputs(directory) as staging_directory:
        _write_json(staging_directory / "evaluation.json", result)
        plot_evaluation(result, staging_directory / "evaluation.png")


def save_characterization(result: Mapping[str, Any], directory: Path) -> None:
    """Write the result of `characterize_gate` as characterization.json, confidence.png and sweeps.png."""
    with create_outputs(directory) as staging_directory:
        _write_json(staging_directory / "characterization.json", result)
        plot_confidence(result, staging_directory / "confidence.png")
        if result["sweeps"]:
            plot_sweeps(result["sweeps"], staging_directory / "sweeps.png")


def save_tuning(result: Mapping[str, Any], directory: Path) -> None:
    """Write the result of `tune_parameters` as tuning.json, tuning.png and, if it has a box, a parameter file."""
    with create_outputs(directory) as staging_directory:
        _write_json(staging_directory / "tuning.json", result)
        plot_tuning(result, staging_directory / "tuning.png")
        if result["box"]:
            values = result["config"] | result["chosen"]["values"]
            if "{scene}" in values["model"]:  # the node cannot resolve the placeholder
                values["model"] = ""
            (staging_directory / PARAMETER_FILE_NAME).write_text(dump_parameters(values), encoding="utf-8")


def _write_json(path: Path, content: Mapping[str, Any]) -> None:
    document = {"format": f"critcam-{path.stem}", "version": FORMAT_VERSION, "critcam_ros": __version__, **content}
    path.write_text(json.dumps(_convert_to_json_types(document), indent=1, allow_nan=False) + "\n")


def _convert_to_json_types(value: Any) -> Any:
    """Return `value` with NumPy types converted, and with None for non-finite numbers, which strict JSON lacks."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {key: _convert_to_json_types(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_convert_to_json_types(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
