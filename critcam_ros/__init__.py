"""An online keyframe gate that distinguishes translation from pure rotation. Importing it needs no ROS."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from critcam_ros.camera.model import Camera
    from critcam_ros.classification.pair_classification import judge_pair
    from critcam_ros.config.gate_config import GateConfig
    from critcam_ros.errors import InputError
    from critcam_ros.gate.decision import Decision
    from critcam_ros.gate.gate import Gate

__version__ = "0.1.0"
__all__ = ["Camera", "Decision", "Gate", "GateConfig", "InputError", "judge_pair"]
_MODULE_BY_NAME = {
    "Camera": "camera.model",
    "Decision": "gate.decision",
    "Gate": "gate.gate",
    "GateConfig": "config.gate_config",
    "InputError": "errors",
    "judge_pair": "classification.pair_classification",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `critcam --help` imports neither NumPy nor OpenCV.
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)
