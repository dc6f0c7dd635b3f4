from libc.math cimport copysign, sqrt

from critcam_ros.c_api cimport SOURCE_DIGEST, read_float64, read_intp, write_float64

ctypedef Py_ssize_t* p_index
