from libc.math cimport sqrt
from libc.string cimport memcpy, memset

from critcam_ros.c_api cimport SOURCE_DIGEST, read_uint8, write_int16, write_intp, write_uint8
from critcam_ros.frontend.primitives cimport PADDING_PX

cdef enum:
    MEAN_RADIUS_PX = 3  # at half size; the local mean is that of 14x14 working pixels
    GAIN_BITS = 17  # a gain is 2**17 / the local mean
