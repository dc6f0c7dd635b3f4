from critcam_ros.c_api cimport SOURCE_DIGEST, read_float32, write_float32

cdef extern from "<math.h>":
    float fabsf(float) nogil
