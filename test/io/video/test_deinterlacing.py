"""Interlaced video."""

from fractions import Fraction

import av
import numpy as np
import pytest
from av.filter import Graph
from av.video.reformatter import ColorRange

from critcam_ros.io.sources import open_source

from support.videos import make_panning_images, write_tagged_video


def tag_field_order(image, field_order, color_range):
    frame = av.VideoFrame.from_ndarray(image, "bgr24").reformat(format="yuv420p", dst_color_range=color_range)
    graph = Graph()
    source = graph.add_buffer(width=frame.width, height=frame.height, format="yuv420p", time_base=Fraction(1))
    graph.link_nodes(source, graph.add("setfield", field_order), graph.add("buffersink")).configure()
    graph.push(frame)
    return graph.pull()


@pytest.mark.parametrize("color_range", [ColorRange.MPEG, ColorRange.JPEG])
@pytest.mark.parametrize(("field_order", "second_field_row"), [("tff", 1), ("bff", 0)])
def test_interlaced_frames_show_scene_at_time_of_first_field(tmp_path, field_order, second_field_row, color_range):
    images = make_panning_images(20, step_px=8)
    woven_images = [image.copy() for image in images[::2]]
    for woven, second in zip(woven_images, images[1::2], strict=True):
        woven[second_field_row::2] = second[second_field_row::2]
    tagged_frames = [tag_field_order(image[..., [0, 0, 0]].copy(), field_order, color_range) for image in woven_images]
    options = {"crf": "8", "flags": "+ildct+ilme"}
    path = write_tagged_video(tmp_path / "video.ts", tagged_frames, options=options, color_range=color_range)
    frames = list(open_source(path))
    assert list(np.diff([frame.stamp_ns for frame in frames])) == [50_000_000] * 9
    errors = np.array([frame.pixels for frame in frames], int) - np.array(images[::2])[..., :1]
    assert np.abs(errors).mean(axis=(1, 2, 3)).max() < 4
