"""keyframes.csv: the exported images, in the columns of a run directory's index."""

from __future__ import annotations

import csv
from collections.abc import Iterable
from pathlib import Path

from critcam_ros.export.dataset.result import DatasetImage
from critcam_ros.export.run_tables import INDEX_COLUMNS, SavedFrame

_COLUMNS = INDEX_COLUMNS[: INDEX_COLUMNS.index("crc32")]


def write_index(directory: Path, images: Iterable[DatasetImage]) -> None:
    """Write one row per image. `file` is relative to images/."""
    with (directory / "keyframes.csv").open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.DictWriter(file, _COLUMNS, extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        for image in images:
            name = Path(image.file).name
            writer.writerow(
                SavedFrame(image.frame, image.stamp_ns, name, image.camera, image.fix, image.source).to_row()
            )
