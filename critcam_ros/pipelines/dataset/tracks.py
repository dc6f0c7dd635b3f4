"""Feature tracks: the observations of scene points, whether patch alignment or descriptors have linked them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np


class Observations(NamedTuple):
    """The tracks in one frame."""

    ids: np.ndarray  # (n,) unique
    pixels: np.ndarray  # (n, 2) in the feature image; as in COLMAP, (0.5, 0.5) is the centre of the top left pixel

    def select(self, selection: np.ndarray) -> Observations:
        """Return the observations of a boolean mask or an array of indices."""
        return Observations(self.ids[selection], self.pixels[selection])


Tracks = dict[int, Observations]  # by frame number, in order


def count_track_ids(tracks: Tracks) -> int:
    """Return the largest track id plus one."""
    return max((int(observations.ids.max(initial=-1)) for observations in tracks.values()), default=-1) + 1


def compute_track_lengths(tracks: Tracks) -> np.ndarray:
    """Return the number of observations of each track, indexed by its id."""
    return np.bincount(np.concatenate([observations.ids for observations in tracks.values()]))


def merge_tracks(track_sets: Sequence[Tracks]) -> Tracks:
    """Return the union of independent sets of tracks, with new ids."""
    parts: dict[int, list[Observations]] = {}
    id_offset = 0
    for tracks in track_sets:
        for frame, (ids, pixels) in tracks.items():
            parts.setdefault(frame, []).append(Observations(ids + id_offset, pixels))
        id_offset += count_track_ids(tracks)
    return {frame: Observations(*map(np.concatenate, zip(*parts[frame], strict=True))) for frame in sorted(parts)}


def select_frames(tracks: Tracks, frames: Iterable[int], min_length: int = 2) -> Tracks:
    """Return the tracks in these frames only, without those that have fewer than `min_length` observations there."""
    selected = {frame: tracks[frame] for frame in sorted(frames)}
    lengths = compute_track_lengths(selected)
    return {frame: entry.select(lengths[entry.ids] >= min_length) for frame, entry in selected.items()}


def find_matches(first: Observations, second: Observations) -> np.ndarray:
    """Return the (n, 2) indices of the tracks that two frames share."""
    return np.column_stack(np.intersect1d(first.ids, second.ids, assume_unique=True, return_indices=True)[1:])
