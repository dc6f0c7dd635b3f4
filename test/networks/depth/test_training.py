from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from safetensors.torch import save_file

from critcam_ros.errors import InputError
from critcam_ros.networks.depth import training
from critcam_ros.networks.depth.model_file import (
    DEPTH_MODEL_FORMAT,
    load_training_state,
    save_training_state,
)
from critcam_ros.networks.depth.network import DepthNetwork, EncoderLayout, ResNetEncoder
from critcam_ros.networks.depth.pretrained import find_encoder_file, load_pretrained_network
from critcam_ros.networks.depth.training import TrainingState, train_network
from critcam_ros.networks.depth.training_set import build_training_set

from support.rendered_depths import make_posed_images

CPU = torch.device("cpu")


def test_training_resumed_from_checkpoint_equals_uninterrupted_training(sequence, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "CHECKPOINT_INTERVAL_S", 0)
    training_set = build_training_set(make_posed_images(sequence), (64, 48))
    state = TrainingState(DepthNetwork())

    def save_checkpoint():
        save_training_state(state, tmp_path / str(state.step))

    train_network(state, training_set, np.arange(8), 6, save_checkpoint=save_checkpoint)
    resumed_state = load_training_state(tmp_path / "3", CPU)
    assert (resumed_state.step, resumed_state.network.input_size) == (3, (64, 48))
    train_network(resumed_state, training_set, np.arange(8), 6)
    torch.testing.assert_close(resumed_state.network.state_dict(), state.network.state_dict())


@pytest.mark.parametrize(
    ("format_changes", "setting_changes", "expected_message"),
    [
        ({"version": 2}, {}, "format version 2; expected 1"),
        ({"name": "other"}, {}, "format 'other'"),
        ({}, {"input_size": [10**6, 10]}, "input_size"),
        ({}, {"input_size": [160.0, 128]}, "input_size"),
        ({}, {"encoder": {"widths": [8] * 4, "block_counts": [1] * 4}}, "damaged"),
    ],
)
def test_loading_rejects_other_format_or_settings(tmp_path, format_changes, setting_changes, expected_message):
    path = tmp_path / "model"
    save_training_state(TrainingState(DepthNetwork()), path)
    tensors, settings = DEPTH_MODEL_FORMAT.read(path)
    replace(DEPTH_MODEL_FORMAT, **format_changes).write(tmp_path / "edited", tensors, settings | setting_changes)
    with pytest.raises(InputError, match=expected_message):
        load_training_state(tmp_path / "edited", CPU)


def test_loading_rejects_pickle(tmp_path):
    torch.save(DepthNetwork().state_dict(), tmp_path / "model.pt")
    with pytest.raises(InputError, match="not safetensors"):
        load_training_state(tmp_path / "model.pt", CPU)


def test_pretrained_encoder_loads_from_directory_without_classifier(tmp_path):
    encoder = ResNetEncoder(EncoderLayout((8, 16, 24, 32), (2, 1, 3, 1)))
    save_file(encoder.state_dict() | {"fc.bias": torch.zeros(10)}, tmp_path / "model.safetensors")
    network = load_pretrained_network(find_encoder_file(str(tmp_path)))
    torch.testing.assert_close(network.encoder.state_dict(), encoder.state_dict())


def test_pretrained_encoder_of_other_architecture_is_rejected(tmp_path):
    save_file({"blocks.0.weight": torch.zeros(3)}, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="expected a ResNet"):
        load_pretrained_network(find_encoder_file(str(tmp_path)))


def test_training_stops_at_time_limit(sequence):
    training_set = build_training_set(make_posed_images(sequence), (64, 48))
    state = TrainingState(DepthNetwork())
    train_network(state, training_set, np.arange(3), 10**9, time_limit_s=0.5)
    assert 0 < state.step < 1000
