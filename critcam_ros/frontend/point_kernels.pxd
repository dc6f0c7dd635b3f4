from libc.math cimport INFINITY, fabs

from critcam_ros.c_api cimport (
    SOURCE_DIGEST, read_float32, read_float64, read_intp, read_uint8, write_float32, write_uint8
)
from critcam_ros.frontend.primitives cimport Point, Warp, compute_jacobian, get_point, map_point, set_point
