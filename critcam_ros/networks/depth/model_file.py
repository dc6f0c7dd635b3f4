"""The depth model's file: the network's weights and, for resuming, the optimizers' state."""

from __future__ import annotations

from pathlib import Path

import torch

from critcam_ros.errors import InputError
from critcam_ros.networks.depth.network import DepthNetwork, EncoderLayout
from critcam_ros.networks.depth.training import TrainingState
from critcam_ros.networks.weights_file import WeightsFormat

DEPTH_MODEL_FORMAT = WeightsFormat("critcam-depth-model", 1, "a depth model")
MAX_INPUT_SIDE_PX = 2048
MAX_ENCODER_WIDTH = 1024
MAX_BLOCK_COUNT = 16
_NETWORK_PREFIX = "network."
_OPTIMIZER_PREFIX = "optimizer."


def save_training_state(state: TrainingState, path: Path) -> None:
    """Write the network and the optimizers' moments."""
    tensors = state.network.state_dict(prefix=_NETWORK_PREFIX)
    for parameter_name, optimizer_state in state.get_optimizer_states().items():
        for name, value in optimizer_state.items():
            tensors[f"{_OPTIMIZER_PREFIX}{parameter_name}.{name}"] = value
    settings = {
        "input_size": state.network.input_size,
        "encoder": state.network.layout._asdict(),
        "is_pretrained": state.is_pretrained,
        "step": state.step,
    }
    DEPTH_MODEL_FORMAT.write(path, tensors, settings)


def load_training_state(path: Path, device: torch.device) -> TrainingState:
    """Return the state in a file of `save_training_state`, on `device`. Raises InputError for any other file."""
    tensors, settings = DEPTH_MODEL_FORMAT.read(path)
    try:
        width, height = settings["input_size"]
        layout = EncoderLayout(**settings["encoder"])
        for name, values, maximum in (
            ("input_size", (width, height), MAX_INPUT_SIDE_PX),
            ("widths", layout.widths, MAX_ENCODER_WIDTH),
            ("block_counts", layout.block_counts, MAX_BLOCK_COUNT),
        ):
            if not all(isinstance(value, int) and 1 <= value <= maximum for value in values):
                raise ValueError(f"{name} is {values}, not integers from 1 to {maximum}")
        network = DepthNetwork((width, height), layout)
        network.load_state_dict(_select_tensors(tensors, _NETWORK_PREFIX))
        state = TrainingState(network.to(device), bool(settings["is_pretrained"]), int(settings["step"]))
        optimizer_states = state.get_optimizer_states()
        for key, value in _select_tensors(tensors, _OPTIMIZER_PREFIX).items():
            parameter_name, _, name = key.rpartition(".")
            parameter = network.get_parameter(parameter_name)
            # The fused optimizer requires each moment to have the memory layout of its parameter.
            stored = value.to(device) if name == "step" else torch.empty_like(parameter).copy_(value)
            optimizer_states[parameter_name][name] = stored
    except (AttributeError, LookupError, TypeError, ValueError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path} is damaged ({cause}); expected {DEPTH_MODEL_FORMAT.description}") from None
    return state


def _select_tensors(tensors: dict[str, torch.Tensor], prefix: str) -> dict[str, torch.Tensor]:
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}
