"""`critcam depth train`: from a sequence without poses to a model file."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

from critcam_ros.config.gate_config import GateConfig
from critcam_ros.errors import InputError
from critcam_ros.export.output_files import OutputFile
from critcam_ros.io.frames import Frame
from critcam_ros.io.sources import Source
from critcam_ros.networks.depth.model_file import DEPTH_MODEL_FORMAT, load_training_state, save_training_state
from critcam_ros.networks.depth.network import DepthNetwork
from critcam_ros.networks.depth.posed_images import estimate_posed_images
from critcam_ros.networks.depth.prediction import check_aspect_ratio
from critcam_ros.networks.depth.pretrained import find_encoder_file, load_pretrained_network
from critcam_ros.networks.depth.training import TrainingState, measure_errors, split_targets, train_network
from critcam_ros.networks.depth.training_set import build_training_set
from critcam_ros.networks.devices import select_device
from critcam_ros.pipelines.progress import show_progress

# Triangulation takes about as long as reading, so this leaves about half of the time limit for training.
MAX_READING_FRACTION = 0.25
MAX_SEED = 2**63 - 1
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingOptions:
    step_count: int  # in total, with those of a resumed model
    time_limit_s: float = math.inf  # of the whole call, in wall time
    resume: bool = False
    encoder: str = ""  # a Hugging Face repository or a directory; empty for a small untrained encoder
    device: str = "auto"
    seed: int = 0

    def __post_init__(self) -> None:
        if self.step_count < 1:
            raise InputError(f"--steps is {self.step_count}; expected at least 1")
        if self.time_limit_s <= 0:
            raise InputError(f"--time-limit is {self.time_limit_s:g} s; expected more than 0")
        if not 0 <= self.seed <= MAX_SEED:
            raise InputError(f"--seed is {self.seed}; expected 0 to {MAX_SEED}")
        if self.resume and self.encoder:
            raise InputError("--encoder is given with --resume, which keeps the model's encoder; expected one of them")


def train_on_source(source: Source, model_path: Path, config: GateConfig, options: TrainingOptions) -> str:
    """Train a depth model, write it to `model_path`, and return a summary for the user."""
    started_s = time.monotonic()
    device = select_device(options.device)
    output_file = OutputFile(model_path, DEPTH_MODEL_FORMAT.description, DEPTH_MODEL_FORMAT.matches, options.resume)
    if not options.resume and model_path.is_file() and model_path.stat().st_size:
        raise InputError(f"{model_path} holds a trained model; expected --resume or a new file")
    state = load_training_state(model_path, device) if options.resume else None
    if state and state.step >= options.step_count:
        raise InputError(f"--steps is {options.step_count}; expected more than the {state.step} steps of {model_path}")
    torch.manual_seed(options.seed)
    new_network = load_pretrained_network(find_encoder_file(options.encoder)) if options.encoder else DepthNetwork()

    frames = show_progress(source, "finding keyframes", source.frame_count, "frame")
    frames = _read_until(frames, time.monotonic() + MAX_READING_FRACTION * options.time_limit_s)
    images = estimate_posed_images(frames, config)
    training_set = build_training_set(images, state.network.input_size if state else None)
    if state:
        check_aspect_ratio(state.network, images[0].image)
    else:
        state = TrainingState(new_network.to(device), is_pretrained=bool(options.encoder))
    if any(image.camera.source == "guess" for image in images):
        _logger.warning("the focal length is a guess, which can distort the depths; --camera gives the calibration")
    training_rows, held_out_rows = split_targets(training_set)

    def save_model() -> None:
        output_file.write(lambda path: save_training_state(state, path))

    remaining_s = options.time_limit_s - (time.monotonic() - started_s)
    if remaining_s <= 0:
        raise InputError(f"--time-limit is {options.time_limit_s:g} s, which the keyframes used up; expected more")
    try:
        train_network(state, training_set, training_rows, options.step_count, remaining_s, options.seed, save_model)
    except KeyboardInterrupt:
        save_model()
        raise KeyboardInterrupt(f"{model_path} holds step {state.step}, from which --resume continues") from None
    save_model()

    lines = [f"Trained to step {state.step} of {options.step_count} on {len(training_rows)} keyframes: {model_path}"]
    if len(held_out_rows):
        errors = measure_errors(state.network, training_set, held_out_rows)
        constant_errors = measure_errors(None, training_set, held_out_rows)
        lines += [
            f"Errors on {len(held_out_rows)} held-out keyframes:",
            f"  abs_rel      {errors.abs_rel:.3f} (constant depth: {constant_errors.abs_rel:.3f})",
            f"  photometric  {errors.photometric:.3f} (constant depth: {constant_errors.photometric:.3f})",
        ]
    else:
        lines.append("There are too few keyframes to hold any out, so the error is not measured.")
    return "\n".join(lines)


def _read_until(frames: Iterable[Frame], deadline_s: float) -> Iterator[Frame]:
    for frame in frames:
        yield frame
        if time.monotonic() > deadline_s:
            _logger.warning(
                "stopped reading after frame %d, to leave time for training within --time-limit", frame.index
            )
            return
