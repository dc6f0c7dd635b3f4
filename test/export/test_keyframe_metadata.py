"""The source's EXIF, XMP and ICC blocks in re-encoded keyframes."""

import re
from io import BytesIO

import numpy as np
import pytest
from PIL import Image, ImageCms, PngImagePlugin
from PIL.TiffImagePlugin import IFDRational

from critcam_ros import Camera
from critcam_ros.export.keyframe_images import encode_keyframe
from critcam_ros.export.keyframe_tags import KeyframeTags
from critcam_ros.export.metadata_segments import insert_metadata
from critcam_ros.io.exif import ImageTag, PhotoTag
from critcam_ros.io.gps import GpsFix
from critcam_ros.io.pixels import CompressedPicture

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)
XMP = b'<x:xmpmeta><rdf:Description tiff:Orientation="6" drone-dji:GimbalYawDegree="+12.5"/></x:xmpmeta>'
ICC_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
MAKER_NOTE = b"note with offsets from the TIFF header"
STRIP_OFFSETS_TAG = 273


def make_photo(image_format, orientation, xmp=XMP):
    exif = Image.Exif()
    exif[ImageTag.MAKE] = "Maker"
    exif[ImageTag.ORIENTATION] = orientation
    exif[ImageTag.PHOTO_DIRECTORY] = {
        PhotoTag.FOCAL_LENGTH: IFDRational(36, 10),
        PhotoTag.MAKER_NOTE: MAKER_NOTE,
        PhotoTag.PIXEL_X_DIMENSION: 60,
        PhotoTag.PIXEL_Y_DIMENSION: 40,
        PhotoTag.FOCAL_PLANE_X_RESOLUTION: IFDRational(100, 1),
        PhotoTag.FOCAL_PLANE_Y_RESOLUTION: IFDRational(101, 1),
    }
    options = {"xmp": xmp} if image_format == "WEBP" else {}
    if image_format == "TIFF":
        exif[ImageTag.XMP] = xmp
    if image_format == "PNG":
        options["pnginfo"] = PngImagePlugin.PngInfo()
        options["pnginfo"].add_itxt("XML:com.adobe.xmp", xmp.decode(), zip=True)
    buffer = BytesIO()
    Image.fromarray(PIXELS).save(buffer, image_format, exif=exif.tobytes(), icc_profile=ICC_PROFILE, **options)
    return insert_metadata(buffer.getvalue(), exif.tobytes()[6:], xmp) if image_format == "JPEG" else buffer.getvalue()


@pytest.mark.parametrize(
    ("image_format", "orientation"), [("JPEG", 6), ("JPEG", 3), ("PNG", 8), ("TIFF", 6), ("WEBP", 1)]
)
def test_reencoded_keyframe_keeps_source_metadata_with_upright_orientation(image_format, orientation):
    file = encode_keyframe(CompressedPicture(make_photo(image_format, orientation)), KeyframeTags(fix=GpsFix(1, 2)))
    keyframe = Image.open(BytesIO(file.content))
    exif = keyframe.getexif()
    tags = exif.get_ifd(ImageTag.PHOTO_DIRECTORY)
    assert keyframe.size == ((40, 60) if orientation > 4 else (60, 40))
    assert (exif[ImageTag.MAKE], exif[ImageTag.ORIENTATION]) == ("Maker", 1)
    assert not {STRIP_OFFSETS_TAG, ImageTag.XMP, ImageTag.ICC_PROFILE} & set(exif)
    assert (float(tags[PhotoTag.FOCAL_LENGTH]), tags[PhotoTag.MAKER_NOTE]) == (3.6, MAKER_NOTE)
    assert (tags[PhotoTag.PIXEL_X_DIMENSION], tags[PhotoTag.PIXEL_Y_DIMENSION]) == keyframe.size
    assert tags[PhotoTag.FOCAL_PLANE_X_RESOLUTION] == (101 if orientation > 4 else 100)
    assert XMP.replace(b'"6"', b'"1"') in file.content
    assert keyframe.info["icc_profile"] == ICC_PROFILE


@pytest.mark.parametrize("orientation", [1, 6])
def test_maker_note_keeps_its_offset_when_tags_are_added(orientation):
    original = make_photo("JPEG", orientation)
    content = encode_keyframe(CompressedPicture(original), KeyframeTags(fix=GpsFix(1, 2))).content
    original_offset, offset = (data.index(MAKER_NOTE) - data.index(b"Exif\0\0") for data in (original, content))
    assert content != original
    assert offset == original_offset


def test_rotated_photo_without_35_mm_equivalent_gets_one():
    camera = Camera(40, 60, 40, 40, 19.5, 29.5, source="exif")
    content = encode_keyframe(CompressedPicture(make_photo("JPEG", 6)), KeyframeTags(camera)).content
    tags = Image.open(BytesIO(content)).getexif().get_ifd(ImageTag.PHOTO_DIRECTORY)
    assert (float(tags[PhotoTag.FOCAL_LENGTH]), tags[PhotoTag.FOCAL_LENGTH_IN_35_MM_FILM]) == (3.6, 24)


def test_xmp_larger_than_jpeg_segment_is_kept_as_extended_xmp():
    xmp = b"<x:xmpmeta>" + b"0123456789" * 10_000 + b"</x:xmpmeta>"
    content = encode_keyframe(CompressedPicture(make_photo("PNG", 6, xmp)), KeyframeTags()).content
    guid = re.search(rb'HasExtendedXMP="(\w{32})"', content)[1]
    prefix = b"http://ns.adobe.com/xmp/extension/\0" + guid + len(xmp).to_bytes(4, "big")
    payloads = [payload for _, payload in Image.open(BytesIO(content)).applist if payload.startswith(prefix)]
    assert b"".join(payload[len(prefix) + 4 :] for payload in payloads) == xmp
