"""Options that the training and evaluation subcommands share."""

from __future__ import annotations

import argparse
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from critcam_ros.errors import InputError

if TYPE_CHECKING:
    from critcam_ros.ground_truth.sequence import LabelledSequence
    from critcam_ros.pipelines.parallel import Workers


def non_negative_int(text: str) -> int:
    """An argparse type: return an int of 0 or more."""
    if (value := int(text)) < 0:
        raise ValueError(text)
    return value


def check_range(option: str, value: int, minimum: int, maximum: int) -> None:
    """Raise InputError unless `minimum` <= `value` <= `maximum`."""
    if not minimum <= value <= maximum:
        raise InputError(f"{option} is {value}; expected {minimum} to {maximum}")


def parse_name_list(text: str, valid_names: Collection[str], option: str) -> list[str]:
    """Return the names in a comma-separated list, in the order of `valid_names`. `none` gives an empty list."""
    names = set(text.replace(",", " ").split()) - {"none"}
    if unknown_names := names - set(valid_names):
        raise InputError(f"{option} names {min(unknown_names)!r}; expected {', '.join(valid_names)} or none")
    return [name for name in valid_names if name in names]


def add_worker_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("parallel execution")
    group.add_argument("--jobs", type=non_negative_int, default=0, metavar="N", help="processes; default: one per core")
    group.add_argument("--dask", metavar="ADDRESS|local", help="a Dask scheduler whose workers can read the same paths")


def make_workers(arguments: argparse.Namespace) -> Workers:
    """Return the workers that --jobs and --dask describe."""
    from critcam_ros.pipelines.parallel import Workers

    return Workers(arguments.jobs, arguments.dask)


def add_scene_and_seed_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--scenes", type=Path, metavar="FILE", help="YAML of `scene: [name patterns]`")
    parser.add_argument("--seed", type=non_negative_int, default=0, help="the random seed; default: %(default)s")


def add_sequence_options(parser: argparse.ArgumentParser, nargs: str = "+") -> None:
    parser.add_argument(
        "directories", nargs=nargs, type=Path, metavar="DIR", help="a labelled directory, or a parent of several"
    )
    add_scene_and_seed_options(parser)


def load_sequences(arguments: argparse.Namespace) -> list[LabelledSequence]:
    """Return the sequences in the DIR arguments, grouped into scenes by --scenes."""
    from critcam_ros.ground_truth.labelled_directory import open_sequences

    return open_sequences(arguments.directories, arguments.scenes)
