from critcam_ros.c_api cimport (
    SOURCE_DIGEST, read_float32, read_float64, read_intp, read_uint8, write_float32, write_intp, write_uint8
)
from critcam_ros.frontend.primitives cimport IndexPointer, Point, get_point, map_point, set_point

ctypedef struct Region:
    int width
    int height
    unsigned char* mask  # NULL if the region is the whole image

ctypedef Region* RegionPointer
