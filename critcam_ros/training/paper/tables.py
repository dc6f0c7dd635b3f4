"""Format the experiments' results as Markdown, next to the values that Michelini and Mayer published."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

PAPER_STUMP_SCORES = {"V": 0.9940, "D": 0.9915, "K": 0.9777, "R": 0.9792, "R_mean": 0.9738, "S": 0.9787}
PAPER_PEARSON = {"R S": 0.95, "R K": 0.84, "S K": 0.77}
PAPER_SPEARMAN = {"R S": 0.99, "R K": 0.96, "S K": 0.95}
PAPER_SUBSET_SCORES = {"V D K": 0.9947, "V D R": 0.9944, "V D S": 0.9943, "V D": 0.9939, "V": 0.9936, "D": 0.9903}
TOP_SUBSET_COUNT = 3  # listed in addition to the paper's subsets


def format_tables(results: dict[str, Any]) -> str:
    """Return the result of run_experiments as Markdown."""
    pair_counts = results["pairs"]
    summary = (
        f"{pair_counts['good']} good and {pair_counts['critical']} critical pairs from {len(results['scenes'])} "
        f"scenes, drawn from {results['offered']}, of which {results['unsolved']} could not be solved. "
        "Scores are F-scores."
    )
    sections = [
        summary,
        _format_metric_table(results["information_gain"], results["subsets"]),
        _format_correlation_table(results["correlation"]),
        _format_subset_table(results["subsets"]),
        _format_classifier_table(results["classifiers"]),
    ]
    return "\n\n".join(sections) + "\n"


def _format_metric_table(information_gains: dict[str, float], subset_scores: dict[str, Any]) -> str:
    header = ("Metric", "Information gain, bits", "Stump, paper", "Stump, 10x10", "Stump, by scene")
    rows = [
        (metric, gain, PAPER_STUMP_SCORES[metric], *subset_scores[metric]["1"].values())
        for metric, gain in information_gains.items()
    ]
    return _format_table("Single metrics", header, rows)


def _format_correlation_table(correlations: dict[str, Any]) -> str:
    header = ("Metrics", "Pearson, paper", "Pearson", "Spearman, paper", "Spearman")
    rows = [
        (metrics, PAPER_PEARSON[metrics], measured["pearson"], PAPER_SPEARMAN[metrics], measured["spearman"])
        for metrics, measured in correlations.items()
    ]
    return _format_table("Correlation of the roundness metrics", header, rows, decimals=2)


def _format_subset_table(subset_scores: dict[str, Any]) -> str:
    round_counts = list(subset_scores["V"])[1:]  # the single stump is in the metric table
    final_scores = {subset: scores[round_counts[-1]] for subset, scores in subset_scores.items()}
    ranking = sorted(final_scores, key=lambda subset: -final_scores[subset]["mixed"])
    header = ("Subset", f"Rank of {len(ranking)}", "Paper", *(f"{count} rounds" for count in round_counts), "By scene")
    rows = [
        (
            subset,
            rank,
            PAPER_SUBSET_SCORES.get(subset),
            *(subset_scores[subset][count]["mixed"] for count in round_counts),
            final_scores[subset]["by_scene"],
        )
        for rank, subset in enumerate(ranking, 1)
        if rank <= TOP_SUBSET_COUNT or subset in PAPER_SUBSET_SCORES
    ]
    return _format_table("Feature subsets under AdaBoost", header, rows)


def _format_classifier_table(classifier_scores: dict[str, Any]) -> str:
    header = ("Classifier", "V D K, 10 folds", "V D K, by scene", "All features, 10 folds", "All features, by scene")
    rows = [(name, *scores["V D K"].values(), *scores["all"].values()) for name, scores in classifier_scores.items()]
    return _format_table("Other classifiers", header, rows)


def _format_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]], decimals: int = 4) -> str:
    def format_cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.{decimals}f}"
        return "" if value is None else str(value)

    lines = (f"| {' | '.join(map(format_cell, row))} |" for row in (header, ["---"] * len(header), *rows))
    return "\n".join([f"## {title}", "", *lines])
