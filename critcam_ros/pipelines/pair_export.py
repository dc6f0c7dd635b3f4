"""`critcam pairs`: classify listed pairs of frames, or all that overlap, and write their verdicts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from critcam_ros.classification.classifier import load_classifier
from critcam_ros.classification.verdict import Verdict
from critcam_ros.config.gate_config import GateConfig
from critcam_ros.errors import InputError
from critcam_ros.export.output_files import OutputFile
from critcam_ros.export.pair_verdicts import UNORDERED_COLUMNS, format_verdict_row, prepare_verdict_file, write_verdicts
from critcam_ros.io.pair_files import read_pairs
from critcam_ros.io.sources import Source
from critcam_ros.pipelines.pairs import Pair, ViewFactory, classify_pairs
from critcam_ros.pipelines.progress import show_progress
from critcam_ros.pipelines.threads import disable_opencv_threads


@disable_opencv_threads()
def export_pair_verdicts(source: Source, pair_file: Path | None, config: GateConfig, output_path: Path) -> str:
    """Write the verdicts on the pairs in `pair_file`, or else on all that overlap. Return the summary to print."""
    output_file = prepare_verdict_file(output_path)
    if pair_file:
        return _export_listed_pairs(source, read_pairs(pair_file, source.file_names), config, output_file)
    return _export_overlapping_pairs(source, config, output_file)


def _export_listed_pairs(source: Source, pairs: list[Pair], config: GateConfig, output_file: OutputFile) -> str:
    rows: dict[Pair, str] = {}
    verdict_counts: Counter[Verdict] = Counter()
    estimates = classify_pairs(source, pairs, config, source.warn)
    try:
        for pair, estimate in show_progress(estimates, "classifying", len(set(pairs)), "pair"):
            rows[pair] = format_verdict_row(*pair, estimate)
            verdict_counts[estimate.verdict] += 1
    except (InputError, OSError, KeyboardInterrupt) as error:
        if not rows:
            raise
        path = _write_partial_verdicts(output_file.path, (rows[pair] for pair in pairs if pair in rows))
        message = f"{path} holds the {len(rows)} of {len(set(pairs))} pairs that were classified"
        if isinstance(error, KeyboardInterrupt):
            raise KeyboardInterrupt(message) from None
        raise InputError(f"{error}; {message}") from None
    write_verdicts(output_file, (rows[pair] for pair in pairs))
    breakdown = "".join(f", {count} {verdict}" for verdict, count in verdict_counts.most_common())
    return f"{len(rows)} pairs{breakdown}: {output_file.path}"


def _write_partial_verdicts(output_path: Path, rows: Iterable[str]) -> Path:
    """Write the rows of a failed run, and return their path: STEM.partial.SUFFIX beside an earlier result."""
    path = output_path
    while path.is_file() and path.stat().st_size:
        path = path.with_suffix(f".partial{path.suffix}")
    write_verdicts(prepare_verdict_file(path), rows)
    return path


def _export_overlapping_pairs(source: Source, config: GateConfig, output_file: OutputFile) -> str:
    from critcam_ros.pipelines.unordered import check_image_count, match_unordered  # deferred: it loads SciPy

    check_image_count(source.frame_count or 0)
    factory = ViewFactory(config, source.warn)
    views = ((frame.index, view) for frame in source if (view := factory.make_view(frame)))
    result = match_unordered(views, load_classifier(config.model))
    rows = []
    for first, second, estimate in result.pairs:
        graph_values = result.get_columns(first, second)
        graph_cells = [graph_values[name] for name in UNORDERED_COLUMNS]
        rows.append(",".join([format_verdict_row(first, second, estimate), *graph_cells]))
    write_verdicts(output_file, rows, UNORDERED_COLUMNS)
    return f"{result.format_summary(dict(enumerate(source.file_names)))}\n{len(result.pairs)} pairs: {output_file.path}"
