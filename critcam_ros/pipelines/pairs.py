"""Classify listed pairs of frames while streaming the sequence, in bounded memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from typing import TypeVar

from critcam_ros.classification.classifier import load_classifier
from critcam_ros.classification.pair_classification import PairEstimate, classify_views
from critcam_ros.config.gate_config import GateConfig
from critcam_ros.errors import InputError
from critcam_ros.frontend.preprocessing import Preprocessor
from critcam_ros.frontend.view import View
from critcam_ros.io.frames import Frame, WarningHandler, log_warning

MAX_CACHE_SIZE = 500  # views whose second frame is still to come; each takes under 1 MB with its features
Pair = tuple[int, int]
Item = TypeVar("Item")
Prepared = TypeVar("Prepared")


class ViewFactory:
    """Makes the view of each frame with that frame's camera."""

    def __init__(self, config: GateConfig, warn: WarningHandler = log_warning) -> None:
        self._get_preprocessor = lru_cache(maxsize=8)(partial(Preprocessor.from_config, config=config))
        self._warn = warn
        self._has_succeeded = False

    def make_view(self, frame: Frame) -> View | None:
        """Return the frame's view; for an unreadable frame, warn and return None."""
        if frame.pixels is not None:
            try:
                view = self._get_preprocessor(frame.camera).make_view(frame.pixels)
            except InputError as error:
                if not (self._has_succeeded or frame.has_unusual_size):
                    raise  # a mask of the wrong aspect ratio would fail on every frame
                frame.error = str(error)
            else:
                self._has_succeeded |= not frame.has_unusual_size
                return view
        self._warn(format_frame_error(frame))
        return None


def format_frame_error(frame: Frame) -> str:
    """Return the warning for an unreadable frame."""
    return f"{frame.name or f'frame {frame.index}'} is unreadable: {frame.error}"


def classify_pairs(
    frames: Iterable[Frame], pairs: Iterable[Pair], config: GateConfig, warn: WarningHandler = log_warning
) -> Iterator[tuple[Pair, PairEstimate]]:
    """Yield each distinct pair of frame numbers with its estimate, as soon as both frames have been read."""
    classifier = load_classifier(config.model)
    for pair, first, second in iterate_pairs(lambda: frames, pairs, ViewFactory(config, warn).make_view):
        yield pair, classify_views(first, second, classifier) if first and second else PairEstimate()


def iterate_pairs(
    read_frames: Callable[[], Iterable[Item]],
    pairs: Iterable[Pair],
    prepare_frame: Callable[[Item], Prepared],
    max_cache_size: int = MAX_CACHE_SIZE,
) -> Iterator[tuple[Pair, Prepared, Prepared]]:
    """Yield each distinct pair of frame numbers with the results of `prepare_frame` for its two frames.

    A result is cached until its last pair. The frames are read again only if the cache would exceed `max_cache_size`.
    """
    remaining_pairs = set(pairs)
    while remaining_pairs:
        pairs_by_end: dict[int, list[Pair]] = defaultdict(list)
        last_uses: dict[int, int] = {}
        for pair in sorted(remaining_pairs, key=max):
            pairs_by_end[max(pair)].append(pair)
            last_uses[min(pair)] = max(pair)
        cache: dict[int, Prepared] = {}
        last_index = max(pairs_by_end)
        index = -1
        for index, frame in enumerate(read_frames()):
            should_cache = index in last_uses and len(cache) < max_cache_size
            ready_pairs = [pair for pair in pairs_by_end.get(index, ()) if min(pair) in cache or min(pair) == index]
            if should_cache or ready_pairs:
                cache[index] = prepare_frame(frame)
                for pair in ready_pairs:
                    remaining_pairs.remove(pair)
                    yield pair, cache[pair[0]], cache[pair[1]]
                if not should_cache:
                    del cache[index]
                cache = {key: prepared for key, prepared in cache.items() if last_uses[key] > index}
            if index == last_index:
                break
        else:
            raise InputError(f"a pair names frame {last_index}; expected 0 to {index}")
