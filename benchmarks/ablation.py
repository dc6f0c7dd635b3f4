"""The gate's errors without each of the rules that surround the classifier."""

from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from unittest.mock import patch

from benchmarks.accuracy import OBJECT_SEED
from benchmarks.clips import Clip, find_clip_paths, load_clip, score_clip
from benchmarks.context import Context, get_scenes, has_translation, run_gate
from benchmarks.page import format_table
from critcam_ros.evaluation.metrics import count_stream_errors, sum_counts
from critcam_ros.ground_truth.sequence import LabelledSequence
from critcam_ros.simulation import augmentations, dynamic_content, video_effects

OBJECT_COUNT = 4
PHOTO_FRAME_STEP = 15
TELEPHOTO_CROP_FRACTION = 0.4
# The attribute of critcam_ros that implements each rule, and a replacement that disables it.
RULES = {
    "Flat object": ("classification.classifier.is_single_flat_object", lambda features: False),
    "Cap for an unknown lens": ("classification.classifier.MAX_AMBIGUOUS_PROBABILITY", 1.0),
    "Baseline bound": ("classification.classifier.Classifier.compute_probability_bound", lambda *_: 1.0),
    "Image warp": ("classification.zoom_detection.ZoomDetector._is_image_warp", lambda *_: False),
    "Odds for an unknown lens": ("gate.policy.UNKNOWN_LENS_ODDS_FACTOR", 1.0),
    "Solve for a minority's parallax": ("classification.features.PairFeatures.has_minority_parallax", False),
    "Overlap of the off-plane points": ("classification.pair_classification.MAX_COMPACT_AREA_RATIO", -1.0),
    "Bridge when near points are lost": ("gate.tracking_quality.MAX_DEPLETED_PROBABILITY", 0.0),
    "Occlusion timeout": ("gate.policy.OCCLUSION_TIMEOUT_S", 0.0),
}
COLUMNS = {
    "Keyframes": "keyframes",
    "False keyframes": "false_keyframes",
    "Late": "late",
    "Breaks": "breaks",
    "New segments": "segments",
    "Clips: incorrect": "incorrect_clips",
    "Clips: false keyframes": "false_clip_keyframes",
}


def measure_ablation(context: Context) -> Iterator[str]:
    cases = _make_cases(context)
    clips = [load_clip(context, path) for path in find_clip_paths(context)] if "clips" in context.inputs else []
    total_rows = []
    case_rows = []
    for name, rule in {"None": None, **RULES}.items():
        with patch(f"critcam_ros.{rule[0]}", rule[1]) if rule else nullcontext():
            case_counts = [sum_counts(_count_errors(context, video) for video in videos) for videos in cases.values()]
            totals = sum_counts([*case_counts, *(_count_clip_errors(context, clip) for clip in clips)])
        total_rows.append((name, *(totals[key] for key in COLUMNS.values())))
        case_rows.append((name, *(counts["false_keyframes"] for counts in case_counts)))
    yield (
        f"One rule at a time is disabled, on {len(clips)} clips and {sum(map(len, cases.values()))} runs of "
        f"{totals['frames']:,} frames. Each video runs calibrated, uncalibrated, digitally stabilised and with an "
        "unreported zoom. A moving camera also gets a far horizon, and an overlay. A stationary one gets moving "
        "objects, with and without its calibration, and a vehicle that covers all but the sky. Telephoto is every "
        f"{PHOTO_FRAME_STEP}th frame of a stationary camera, uncalibrated and cropped to {TELEPHOTO_CROP_FRACTION:.0%}."
    )
    yield context.describe_training(get_scenes(context.videos))
    yield format_table(("Disabled rule", *COLUMNS), total_rows)
    yield "The false keyframes by case:"
    yield format_table(("Disabled rule", *cases), case_rows)


def _make_cases(context: Context) -> dict[str, list[LabelledSequence]]:
    """Return the variants of the videos, by the name of their case."""
    videos = context.videos
    moving = list(filter(has_translation, videos))
    stationary = [video for video in videos if not has_translation(video)]
    seeds = range(OBJECT_SEED, OBJECT_SEED + context.choose(OBJECT_COUNT, 1))
    with_objects = [augmentations.add_moving_object(video, seed=seed) for video in stationary for seed in seeds]
    photo_sets = [augmentations.slice_frames(video, step=PHOTO_FRAME_STEP) for video in stationary]
    telephoto_sets = [augmentations.crop_frames(photos, TELEPHOTO_CROP_FRACTION) for photos in photo_sets]
    cases = {
        "Calibrated": videos,
        "Uncalibrated": map(augmentations.remove_calibration, videos),
        "Stabilised": (video_effects.add_stabilisation(video, 0.03, 0) for video in videos),
        "Zoom": (video_effects.add_zoom(video, 0.008) for video in videos),
        "Horizon": (augmentations.add_far_horizon(video, seed=OBJECT_SEED) for video in moving),
        "Overlay": map(augmentations.add_overlay, moving),
        "Objects": with_objects,
        "Objects, uncalibrated": map(augmentations.remove_calibration, with_objects),
        "Vehicle": (dynamic_content.add_passing_vehicle(video, 2.0, OBJECT_SEED) for video in stationary),
        "Telephoto": map(augmentations.remove_calibration, telephoto_sets),
    }
    return {name: list(map(augmentations.cache_frames, variants)) for name, variants in cases.items()}


def _count_errors(context: Context, video: LabelledSequence) -> Counter[str]:
    _, decisions = run_gate(video.frames(), video.stamps_ns, video.camera, context.make_config(video.scene))
    return count_stream_errors(video, decisions) + Counter(segments=decisions[-1].segment)


def _count_clip_errors(context: Context, clip: Clip) -> Counter[str]:
    result = score_clip(context, clip, "slam")
    false_count = 0 if result.motion_class == "move" else result.counts["keyframes"]
    return Counter(incorrect_clips=int(not result.is_correct), false_clip_keyframes=false_count)
