import cv2
import pytest

from critcam_ros import GateConfig
from critcam_ros.errors import InputError
from critcam_ros.io.sources import open_source
from critcam_ros.pipelines.replay import ReplayOptions, replay_source

from support.recordings import make_noise_images, write_video


def test_replay_restores_opencv_thread_count_after_success_and_error(tmp_path, request):
    initial_count = cv2.getNumThreads()
    request.addfinalizer(lambda: cv2.setNumThreads(initial_count))
    cv2.setNumThreads(3)
    expected_count = cv2.getNumThreads()
    source = open_source(write_video(tmp_path / "video.mkv", make_noise_images(2)))
    replay_source(source, tmp_path / "run", GateConfig(), ReplayOptions())
    assert cv2.getNumThreads() == expected_count
    with pytest.raises(InputError, match="not an empty directory"):
        replay_source(source, tmp_path / "run", GateConfig(), ReplayOptions())
    assert cv2.getNumThreads() == expected_count
