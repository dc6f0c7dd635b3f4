"""The node with `queue: all` and a gate that is slower than the camera."""

import time

from critcam_ros import Gate

from support.node_harness import encode_sequence

FRAME_COUNT = 30


def test_node_publishes_diagnostics_while_processing_backlog(harness, frames, camera, monkeypatch):
    process = Gate.process

    def process_slowly(*arguments, **options):
        time.sleep(0.1)
        return process(*arguments, **options)

    monkeypatch.setattr(Gate, "process", process_slowly)
    harness.embed_node(queue="all").connect_camera("image", info_topic="camera_info")
    for message in encode_sequence(frames[:1] * FRAME_COUNT):
        harness.publish_image(message, camera)
    assert harness.wait_until(lambda: int(harness.status["judged"])) < FRAME_COUNT
    harness.wait_until(lambda: len(harness.decisions) == FRAME_COUNT)
    assert [int(row["frame"]) for row in harness.decisions] == list(range(FRAME_COUNT))
