from libc.math cimport fabs, sqrt

from critcam_ros.c_api cimport SOURCE_DIGEST, read_uint8, write_float64

cdef enum:
    PATCH_RADIUS = 5
    PATCH_SIDE = 2 * PATCH_RADIUS + 1
    PATCH_AREA = PATCH_SIDE * PATCH_SIDE
    TEMPLATE_SIDE = PATCH_SIDE + 2
    BASIS_SIZE = 8 * PATCH_AREA
    MAX_ITERATIONS = 14

ctypedef float PatchBasis[BASIS_SIZE]
ctypedef float PatchSamples[PATCH_AREA]
