from libc.math cimport INFINITY, fabs

from critcam_ros.c_api cimport SOURCE_DIGEST, read_uint8, write_float32
from critcam_ros.geometry.linear_algebra_kernels cimport Workspace
from critcam_ros.geometry.robust_kernels cimport select_quantile
from critcam_ros.geometry.vectors cimport *
