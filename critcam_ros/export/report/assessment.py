"""Grade a capture, and find the frame ranges that should be captured again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from critcam_ros.classification.verdict import Rejection, Verdict
from critcam_ros.export.connectivity import WeakLink
from critcam_ros.export.path_length import estimate_required_count, find_omitted_ranges
from critcam_ros.export.report.decision_table import DecisionTable
from critcam_ros.export.report.formatting import format_count, format_duration
from critcam_ros.export.run_directory import RunDirectory
from critcam_ros.gate.decision import Action, Decision, Reason
from critcam_ros.string_enum import StringEnum

MIN_UNKNOWN_DURATION_S = 1.0
MIN_ROTATION_OVERLAP_LOSS = 1.0  # in views; with less, or in a roll, the frames on either side see the whole scene
MIN_KEYFRAME_COUNT = 2  # with the first frame, the three views that a reconstruction needs
MIN_FORWARD_COMPONENT = 0.9  # of the unit translation, along the optical axis
MIN_FORWARD_KEYFRAME_RATIO = 0.8
MAX_INPUT_LOSS_COUNT = 2  # in the headline; the report lists all warnings
_LENS_PROBLEM = "with an unknown lens, this motion may be a pure rotation, a zoom, or translation over a plane"
_LENS_ADVICE = "If the camera did travel, replay with --camera or --set fov_deg=; the bridges cover the range."
_UNKNOWN_RANGE_TEXTS = {  # the problem and the advice
    Reason.TEXTURELESS: (
        "Nothing to track",
        "Check the exposure and the lens; over water or fog, gain altitude or keep land in view.",
    ),
    Reason.LOST: ("View lost", "Capture this range again, more slowly."),
    Reason.UNREADABLE: ("Unreadable frames", "Check the recording."),
}


class Grade(StringEnum):
    GOOD = "good"
    WEAK = "weak"
    BAD = "bad"


@dataclass(frozen=True)
class FrameRange:
    """A range with a problem, from frame number `first` to `last` inclusive."""

    first: int
    last: int
    problem: str
    advice: str
    is_harmless: bool = False  # listed, but does not lower the grade


@dataclass(frozen=True)
class CaptureAssessment:
    grade: Grade
    headline: str
    ranges: list[FrameRange]  # ordered by first frame
    notes: list[str]


def describe_losses(run: RunDirectory, table: DecisionTable, saved_count: int) -> list[str]:
    """Return one clause for each cause of missing frames in a run that has `saved_count` images."""
    losses = [] if run.is_finished else ["the run was interrupted, or is still being written"]
    losses += run.losses[:MAX_INPUT_LOSS_COUNT]
    if unreadable_count := table.reasons.count(Reason.UNREADABLE):
        losses.append(f"{format_count(unreadable_count, 'frame')} could not be read")
    if missing_count := len(table.accepted) - saved_count:
        losses.append(f"no image is saved for {format_count(missing_count, 'accepted frame')}")
    return losses


def assess_capture(
    table: DecisionTable, weak_links: Sequence[WeakLink], losses: Sequence[str] = ()
) -> CaptureAssessment:
    """Return the grade, the problem ranges and the notes of a run. `losses` are those of `describe_losses`."""
    omitted_ranges = list(_describe_omitted_ranges(table))
    ranges = [
        *omitted_ranges,
        *_describe_weak_links(weak_links),
        *_describe_pure_rotations(table.candidates),
        *_describe_unknown_ranges(table),
    ]
    ranges.sort(key=lambda frame_range: frame_range.first)
    grade, headline = _grade_capture(table, weak_links, ranges, omitted_ranges)
    if losses:
        loss_sentence = f"Incomplete: {'; '.join(losses)}."
        if grade == Grade.BAD:
            headline = f"{headline} {loss_sentence}"
        else:
            grade = Grade.WEAK
            headline = f"{loss_sentence} {headline.partition(': ')[2]}"
    notes = list(_make_notes(table, weak_links, bool(omitted_ranges)))
    if _is_static(table):  # the decisions do not show whether the scene has moving content
        notes.append("An object on a turntable needs a `mask` that is black over the static background.")
    return CaptureAssessment(grade, headline, ranges, notes)


def _is_static(table: DecisionTable) -> bool:
    """Return whether the camera has neither a baseline nor, for the most part, a rotation."""
    verdict_counts = Counter(table.verdicts)
    rotates = Reason.OVERLAP in table.reasons or verdict_counts[Verdict.ROTATION] > verdict_counts[Verdict.STATIC]
    return not (rotates or verdict_counts[Verdict.GOOD] or verdict_counts[Verdict.UNKNOWN] == len(table))


def _is_dropped(decision: Decision) -> bool:
    """Return whether the gate accepted the frame and `--count` did not select it."""
    return decision.reason == Reason.BUDGET and not decision.accepted


def _count_baselines(table: DecisionTable) -> int:
    """Return the number of keyframes. With `--count`, a dropped one gives its baseline to the next selected frame."""
    count = 0
    has_baseline = False
    for decision in table.candidates:
        has_baseline |= decision.action == Action.KEYFRAME or (
            _is_dropped(decision) and decision.verdict == Verdict.GOOD
        )
        if decision.accepted:
            count += has_baseline
            has_baseline = False
    return count


def _is_lens_ambiguous(decisions: Sequence[Decision]) -> bool:
    """Return whether the unknown lens is the reason for most of the bridges that saved the overlap."""
    bridges = [
        decision
        for decision in decisions
        if decision.rejected_by and (decision.reason == Reason.OVERLAP or _is_dropped(decision))
    ]
    return 2 * sum(decision.rejected_by == Rejection.LENS for decision in bridges) > len(bridges)


def _grade_capture(
    table: DecisionTable,
    weak_links: Sequence[WeakLink],
    ranges: Sequence[FrameRange],
    omitted_ranges: Sequence[FrameRange],
) -> tuple[Grade, str]:
    """Return the grade and the headline. Scripts match the headline's text before the colon."""
    verdict_counts = Counter(table.verdicts)
    if verdict_counts[Verdict.UNKNOWN] == len(table):
        cause = "there are too few frames" if len(table) < 2 else "no two frames could be matched"
        return Grade.BAD, f"Not usable: {cause}."
    keyframe_count = _count_baselines(table)
    if keyframe_count < MIN_KEYFRAME_COUNT and _is_lens_ambiguous(table.candidates):
        return Grade.BAD, f"Not usable: {_LENS_PROBLEM}. {_LENS_ADVICE}"
    if not verdict_counts[Verdict.GOOD]:
        motion = "static camera" if _is_static(table) else "pure rotation"
        return Grade.BAD, f"Not usable: the sequence is a critical configuration ({motion}), with no baseline."
    if keyframe_count < MIN_KEYFRAME_COUNT:
        return Grade.BAD, f"Not usable: only {format_count(keyframe_count, 'keyframe')} with a baseline."
    selection = f"{len(table.accepted):,} of {format_count(len(table), 'frame')} accepted"
    if omitted_ranges:
        times = " and ".join(
            " to ".join(format_duration(table.get_time_s(frame)) for frame in (omitted.first, omitted.last))
            for omitted in omitted_ranges
        )
        return Grade.WEAK, f"Usable in part: {selection}, and --count omits {times}."
    if broken_count := sum(link.is_broken for link in weak_links):
        return Grade.WEAK, f"Usable in parts: {selection}, with {format_count(broken_count, 'broken link')}."
    if weak_count := sum(not frame_range.is_harmless for frame_range in ranges):
        return Grade.WEAK, f"Usable: {selection} in one chain, with {format_count(weak_count, 'weak range')}."
    return Grade.GOOD, f"Good capture: {selection} in one unbroken chain."


def _make_notes(table: DecisionTable, weak_links: Sequence[WeakLink], has_omitted_ranges: bool) -> Iterator[str]:
    keyframes = [decision for decision in table.candidates if decision.action == Action.KEYFRAME]
    forward_count = sum((keyframe.forward or 0) >= MIN_FORWARD_COMPONENT for keyframe in keyframes)
    if keyframes and forward_count >= MIN_FORWARD_KEYFRAME_RATIO * len(keyframes):
        yield (
            "The motion is mostly forward, on which COLMAP initializes poorly: "
            "give it the initial pair, or add a sideways pass."
        )
    count = len(table.accepted)
    required_count = estimate_required_count(table.candidates)
    if has_omitted_ranges:
        yield (
            f"With --count {count} the frames do not reach the start or the end of the sequence. "
            f"--count {required_count} covers all of it."
        )
    elif Reason.BUDGET in table.reasons and (link_count := sum(not link.is_compensated for link in weak_links)):
        advice = f"try --count {required_count}" if required_count > count else "increase it"
        yield f"With --count {count} the chain has {format_count(link_count, 'weak or broken link')}: {advice}."


def _describe_omitted_ranges(table: DecisionTable) -> Iterator[FrameRange]:
    for omitted in find_omitted_ranges(table.candidates):
        advice = "Increase --count, or replay this range separately with --start and --end."
        yield FrameRange(omitted[0].frame, omitted[-1].frame, "Left out: too few frames to connect it", advice)


def _describe_weak_links(weak_links: Sequence[WeakLink]) -> Iterator[FrameRange]:
    """Yield one range for each broken link, and one for each group of overlapping weak links."""
    groups: list[list[WeakLink]] = []
    for link in weak_links:
        previous = groups[-1][-1] if groups else None
        if link.is_broken:
            advice = "The model may split here. Capture it again, starting at the last keyframe's position."
            yield FrameRange(link.first.frame, link.last.frame, "Broken link: no overlap was found", advice)
        elif previous and link.first.frame < previous.last.frame and link.is_compensated == previous.is_compensated:
            groups[-1].append(link)
        else:
            groups.append([link])
    for group in groups:
        min_overlap = min(link.three_view_overlap or 0 for link in group)
        problem = f"Weak link: three keyframes share {int(100 * min_overlap)}% of a view"
        is_compensated = group[0].is_compensated
        advice = "Capture it again more slowly, or select more frames."
        if is_compensated:
            advice = "Earlier views of this area compensate: match by the pair list, not sequentially."
        yield FrameRange(group[0].first.frame, group[-1].last.frame, problem, advice, is_harmless=is_compensated)


def _describe_pure_rotations(candidates: Sequence[Decision]) -> Iterator[FrameRange]:
    """Yield the ranges of consecutive references that have no baseline and were accepted only for their overlap."""

    def lacks_baseline(decision: Decision) -> bool:
        return decision.verdict in (Verdict.ROTATION, Verdict.SHORT_BASELINE)

    # A frame that `--count` added shares its reference with the next one, so its rotation would be counted twice.
    references = (
        decision
        for decision in candidates
        if _is_dropped(decision) or (decision.becomes_reference and decision.reason != Reason.BUDGET)
    )
    for is_rotation, group in groupby(references, lacks_baseline):
        decisions = list(group)
        if is_rotation and sum(1 - (decision.overlap or 0) for decision in decisions) >= MIN_ROTATION_OVERLAP_LOSS:
            angle_deg = sum(decision.rotation_deg or 0 for decision in decisions)
            first = decisions[0].frame if decisions[0].reference is None else decisions[0].reference
            if _is_lens_ambiguous(decisions):
                yield FrameRange(first, decisions[-1].frame, f"No baseline shown: {_LENS_PROBLEM}", _LENS_ADVICE)
                continue
            advice = "Points that are seen only here cannot be triangulated. Move sideways while rotating."
            yield FrameRange(first, decisions[-1].frame, f"Pure rotation through {angle_deg:.0f}°: no baseline", advice)


def _describe_unknown_ranges(table: DecisionTable) -> Iterator[FrameRange]:
    """Yield the ranges of the verdict `unknown`, each described by its most common reason."""
    stop = 0
    for verdict, rows in groupby(table.verdicts):
        start = stop
        stop += sum(1 for _ in rows)
        if verdict == Verdict.UNKNOWN and table.times_s[stop - 1] - table.times_s[start] >= MIN_UNKNOWN_DURATION_S:
            reason_counts = Counter(reason for reason in table.reasons[start:stop] if reason in _UNKNOWN_RANGE_TEXTS)
            for reason, _ in reason_counts.most_common(1):
                cause, advice = _UNKNOWN_RANGE_TEXTS[reason]
                problem = f"{cause} for {format_count(stop - start, 'frame')}"
                yield FrameRange(table.frames[start], table.frames[stop - 1], problem, advice)
