from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from critcam_ros import Camera
from critcam_ros.export.dataset.images import ImageConverter
from critcam_ros.io.frames import Frame
from critcam_ros.io.pixels import CompressedPicture

from support.recordings import make_noise_images


@pytest.mark.parametrize(("mode", "undistort"), [("P", False), ("LA", False), ("1", False), ("RGB", True)])
def test_reencoded_png_stays_png_with_grey_or_rgb_samples(mode, undistort):
    source_image = Image.fromarray(make_noise_images(1)[0]).convert("RGB").convert(mode)
    buffer = BytesIO()
    source_image.save(buffer, "PNG")
    frame = Frame(0, CompressedPicture(buffer.getvalue()), name="photo.png")
    file, _ = ImageConverter(undistort=undistort).encode_frame(frame, Camera.guess(*source_image.size))
    exported_image = Image.open(BytesIO(file.content))
    assert file.suffix == ".png"
    assert exported_image.mode in ("L", "RGB")
    assert np.array_equal(exported_image.convert("RGB"), source_image.convert("RGB"))
