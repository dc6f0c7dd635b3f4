"""The keyframe buffer: the only store of keyframe images. Everything else refers to them by frame number."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from critcam_ros.camera.model import Camera
from critcam_ros.classification.pair_classification import PairEstimate
from critcam_ros.frontend.view import View
from critcam_ros.gate.decision import Decision


@dataclass(frozen=True, eq=False)
class Keyframe:
    frame: int
    stamp_ns: int
    segment: int
    view: View
    judgement: PairEstimate | None  # against its own reference, with the relative pose
    decision: Decision


class KeyframeBuffer:
    """Keyframes in the order in which they were last the reference, oldest first."""

    def __init__(self) -> None:
        self._keyframes: dict[int, Keyframe] = {}

    def __iter__(self) -> Iterator[Keyframe]:
        return iter(self._keyframes.values())

    def __contains__(self, frame: int) -> bool:
        return frame in self._keyframes

    def __getitem__(self, frame: int) -> Keyframe:
        return self._keyframes[frame]

    def get_views(self) -> dict[int, View]:
        """Return a snapshot of the buffered views, by frame number."""
        return {keyframe.frame: keyframe.view for keyframe in self}

    def push(self, keyframe: Keyframe) -> None:
        """Add a keyframe as the newest, or move a buffered one to that position."""
        self._keyframes.pop(keyframe.frame, None)
        self._keyframes[keyframe.frame] = keyframe

    def evict(self, max_keyframe_count: int) -> None:
        """Evict the oldest keyframes."""
        while len(self._keyframes) > max_keyframe_count:
            del self._keyframes[next(iter(self._keyframes))]

    def correct_camera(self, assumed_camera: Camera, camera: Camera) -> None:
        """Replace `assumed_camera` with `camera` in every view."""
        for frame, keyframe in self._keyframes.items():
            if keyframe.view.camera == assumed_camera:
                self._keyframes[frame] = replace(keyframe, view=replace(keyframe.view, camera=camera))
