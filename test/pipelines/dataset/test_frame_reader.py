import numpy as np
import pytest

from critcam_ros.errors import InputError
from critcam_ros.io.sources import open_source
from critcam_ros.pipelines.dataset import frame_reader

from support.recordings import make_noise_images, write_video


@pytest.mark.parametrize("max_cache_bytes", [0, 1 << 20])
def test_reader_rereads_only_input_that_exceeds_cache(tmp_path, monkeypatch, max_cache_bytes):
    monkeypatch.setattr(frame_reader, "MAX_CACHE_BYTES", max_cache_bytes)
    images = make_noise_images(6)
    reader = frame_reader.FrameReader(open_source(write_video(tmp_path / "video.mkv", images)))
    assert len(list(reader.read_all_frames(""))) == 6
    frames = list(reader.read_frames([4, 1], ""))
    assert [frame.index for frame in frames] == [1, 4]
    assert np.array_equal(np.atleast_3d(frames[1].pixels)[..., 0], images[4])

    write_video(tmp_path / "video.mkv", images[:3])
    if max_cache_bytes:
        assert [frame.index for frame in reader.read_frames([4], "")] == [4]
    else:
        with pytest.raises(InputError, match="frame 4 is no longer readable"):
            list(reader.read_frames([4], ""))
