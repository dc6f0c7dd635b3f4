"""Interlaced frames to progressive ones, at the time of the first field."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import groupby
from typing import Any

from av.filter import Graph

TimedFrame = tuple[int | None, Any]  # the pts, and the av.VideoFrame or None


def deinterlace_frames(timed_frames: Iterable[TimedFrame]) -> Iterator[TimedFrame]:
    """Yield one frame for each input frame. Progressive and missing frames pass unchanged."""
    for frame_format, group in groupby(timed_frames, key=lambda timed_frame: _get_interlaced_format(timed_frame[1])):
        if frame_format:
            yield from _apply_filter(group, *frame_format)
        else:
            yield from group


def _get_interlaced_format(video_frame: Any) -> tuple[int, int, str] | None:
    if video_frame is None or not video_frame.interlaced_frame:
        return None
    return video_frame.width, video_frame.height, video_frame.format.name


def _apply_filter(
    timed_frames: Iterable[TimedFrame], width: int, height: int, pixel_format: Any
) -> Iterator[TimedFrame]:
    graph = Graph()
    source = graph.add_buffer(width=width, height=height, format=pixel_format, time_base=Fraction(1))
    graph.link_nodes(source, graph.add("bwdif", "mode=send_frame"), graph.add("buffersink")).configure()
    queued_pts: deque[int | None] = deque()
    for pts, video_frame in timed_frames:
        graph.push(video_frame)
        queued_pts.append(pts)
        if len(queued_pts) > 1:  # the filter returns a frame once it has the next one
            yield queued_pts.popleft(), graph.pull()
    graph.push(None)
    yield queued_pts.popleft(), graph.pull()
