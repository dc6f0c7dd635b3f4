"""critcam dataset: a checked COLMAP model, with the files that NeRF and Gaussian splatting trainers read."""

from __future__ import annotations

import argparse
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from critcam_ros.cli.options import (
    add_config_options,
    add_image_options,
    add_source_options,
    load_config_from_arguments,
    load_image_options,
    open_source_from_arguments,
)
from critcam_ros.cli.study_options import add_worker_options, make_workers
from critcam_ros.errors import InputError
from critcam_ros.interrupts import restore_signal_handlers

if TYPE_CHECKING:
    from critcam_ros.export.dataset.result import DatasetResult
    from critcam_ros.pipelines.dataset.pipeline import DatasetOptions

# The stored stages of an interrupted job do not depend on these.
_EXPORT_ARGUMENTS = ("inputs", "out", "max_size", "format", "undistort", "depth", "jobs", "dask")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="a new or empty directory, or an interrupted job's"
    )
    parser.add_argument("--count", type=int, metavar="N", help="export N sharp images that cover the whole input")
    add_image_options(parser)
    parser.add_argument("--undistort", action="store_true", help="write pinhole images, for Gaussian splatting")
    parser.add_argument("--depth", action="store_true", help="also write depth maps; needs the extra `networks`")
    parser.add_argument("--separate", action="store_true", help="treat each INPUT as a scene, written to DIR/NAME")
    parser.add_argument("--seed", type=int, default=0, help="the random seed; default: %(default)s")
    add_source_options(parser)
    add_config_options(parser)
    add_worker_options(parser)


def run(arguments: argparse.Namespace) -> int:
    """Print the verdicts. The exit status is 0, also for an input that gives no model."""
    from critcam_ros.export.dataset.images import ImageConverter
    from critcam_ros.pipelines.dataset.pipeline import DatasetOptions

    restore_signal_handlers()
    if arguments.dask and not arguments.separate:
        raise InputError("--dask distributes whole scenes; expected --separate too")
    converter = ImageConverter(load_image_options(arguments), arguments.undistort)
    options = DatasetOptions(arguments.count, converter, arguments.seed)
    if arguments.depth:  # imported before the reconstruction, so that a missing extra is reported at once
        from critcam_ros.networks.depth.dataset_maps import write_dataset_depths

        options = replace(options, estimate_depth=write_dataset_depths)
    if arguments.separate:
        return _create_separate_datasets(arguments, options)
    print(_create_dataset(arguments, arguments.inputs, arguments.out, options).format_text())
    return 0


def _create_dataset(
    arguments: argparse.Namespace, paths: list[Path], output_directory: Path, options: DatasetOptions
) -> DatasetResult:
    from critcam_ros.pipelines.dataset.pipeline import create_dataset
    from critcam_ros.pipelines.dataset.recorded_run import attach_runs, is_run_directory

    restore_signal_handlers()  # in a worker process too
    config = load_config_from_arguments(arguments)
    run_paths = list(filter(is_run_directory, paths))
    if 0 < len(run_paths) < len(paths):
        raise InputError(f"{run_paths[0]} is a recorded run; expected only runs, or its keyframes/ among other inputs")
    source = open_source_from_arguments(arguments, [path / "keyframes" for path in run_paths] or paths)
    source = attach_runs(source, run_paths) if run_paths else source
    parameter_paths = [Path(path) for path in (arguments.camera, config.mask, config.model) if path]
    files = [file for path in paths + parameter_paths for file in (path, *sorted(path.rglob("*"))) if file.is_file()]
    files = [file.resolve() for file in files if output_directory.resolve() not in file.resolve().parents]
    versions = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    settings = {name: value for name, value in vars(arguments).items() if name not in _EXPORT_ARGUMENTS}
    return create_dataset(source, output_directory, config, options, repr((versions, settings)))


def _create_separate_datasets(arguments: argparse.Namespace, options: DatasetOptions) -> int:
    """Return the exit status: 1 if a scene failed. It does not stop the others."""
    from critcam_ros.pipelines.dataset.recorded_run import is_run_directory
    from critcam_ros.pipelines.parallel import map_parallel

    names = [path.resolve().name if path.is_dir() else path.stem for path in arguments.inputs]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} inputs would be written to {arguments.out / name}; expected distinct names")
    output_root = arguments.out.resolve()

    def create_scene(scene: tuple[Path, str]) -> tuple[str, bool]:
        path, name = scene
        if (output_root / name / "report.html").exists() and not is_run_directory(output_root / name):
            return "skipped, as its directory holds a finished job", True
        try:
            return _create_dataset(arguments, [path], output_root / name, options).format_text(), True
        except (InputError, OSError) as error:
            return f"error: {error}", False

    scenes = zip((path.absolute() for path in arguments.inputs), names, strict=True)
    results = map_parallel(create_scene, scenes, "scenes", make_workers(arguments))
    for name, (text, _) in zip(names, results, strict=True):
        print(f"{name}: {text}")
    return 0 if all(has_succeeded for _, has_succeeded in results) else 1
