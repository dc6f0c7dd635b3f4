from libc.math cimport NAN, fabs
from libc.string cimport memcpy

from critcam_ros.c_api cimport (
    SOURCE_DIGEST, read_float32, read_float64, read_intp, read_uint8, write_float32, write_uint8
)
from critcam_ros.frontend.primitives cimport (
    PADDING_PX, IndexPointer, Point, Warp, abs_int, compute_jacobian, get_point, set_point
)

cdef enum:
    PATCH_WIDTH = 16  # two vectors of 16-bit integers
    PATCH_HEIGHT = 10  # one wrong patch in five aligns at 8x8
    PATCH_AREA = 160
    SAMPLE_SCALE = 16  # fixed-point steps per grey level
    SUPPORT_WIDTH = 24  # the row stride of a patch with the margin that its gradients need

ctypedef struct Image:
    unsigned char* origin  # pixel (0, 0)
    int width
    int height
    int stride

ctypedef struct Template:
    short values[PATCH_AREA]
    short x_gradients[PATCH_AREA]
    short y_gradients[PATCH_AREA]
    Warp inverse_hessian

ctypedef struct Alignment:
    Point position
    double error  # the mean absolute difference, in grey levels

ctypedef Warp* WarpPointer
ctypedef Template* TemplatePointer
