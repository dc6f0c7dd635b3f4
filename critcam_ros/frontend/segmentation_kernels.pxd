from libc.math cimport fabs

from critcam_ros.c_api cimport SOURCE_DIGEST, read_intp, read_uint8, write_float64, write_uint8
from critcam_ros.geometry.linear_algebra_kernels cimport *
from critcam_ros.geometry.robust_kernels cimport LeastSquares, QuantileSelector, compute_robust_weight, select_quantile
from critcam_ros.geometry.vectors cimport *

cdef enum:
    POSE_SIZE = 6  # a small rotation, then a translation
