"""Start a depth network from a pretrained ResNet encoder."""

from __future__ import annotations

from pathlib import Path

from huggingface_hub import hf_hub_download
from safetensors import SafetensorError
from safetensors.torch import load_file

from critcam_ros.errors import InputError
from critcam_ros.networks.depth.network import DepthNetwork, EncoderLayout

WEIGHTS_FILE_NAME = "model.safetensors"
_EXPECTED = "expected a ResNet with basic blocks, such as timm/resnet18.a1_in1k"


def find_encoder_file(name: str) -> Path:
    """Return the weights in the directory `name`, or else of that Hugging Face repository, which are downloaded."""
    if Path(name).is_dir():
        return Path(name, WEIGHTS_FILE_NAME)
    try:
        return Path(hf_hub_download(name, WEIGHTS_FILE_NAME))
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"cannot download {WEIGHTS_FILE_NAME} of --encoder {name} ({cause}); {_EXPECTED}") from None


def load_pretrained_network(path: Path) -> DepthNetwork:
    """Return a network with the encoder in the safetensors file `path`, and an untrained decoder."""
    try:
        tensors = {name: tensor for name, tensor in load_file(path).items() if not name.startswith("fc.")}
        stages = [f"layer{number}." for number in range(1, 5)]
        layout = EncoderLayout(
            widths=[len(tensors[f"{stage}0.conv2.weight"]) for stage in stages],
            block_counts=[len({name.split(".")[1] for name in tensors if name.startswith(stage)}) for stage in stages],
        )
        network = DepthNetwork(layout=layout)
        network.encoder.load_state_dict(tensors)
    except (SafetensorError, KeyError, RuntimeError):
        raise InputError(f"{path} holds another architecture; {_EXPECTED}") from None
    return network
