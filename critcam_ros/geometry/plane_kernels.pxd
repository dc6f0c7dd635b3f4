from libc.math cimport fabs

from critcam_ros.c_api cimport SOURCE_DIGEST, write_float64
from critcam_ros.geometry.linear_algebra_kernels cimport *
from critcam_ros.geometry.vectors cimport *
