from critcam_ros.c_api cimport SOURCE_DIGEST, read_uint8, write_float32, write_int16
from critcam_ros.frontend.primitives cimport abs_int

cdef extern from "<math.h>":
    float sqrtf(float)
