from libc.math cimport M_PI, acos, cos, exp, fabs, log

from critcam_ros.c_api cimport SOURCE_DIGEST, read_uint8, write_float64
from critcam_ros.geometry.linear_algebra_kernels cimport *
from critcam_ros.geometry.robust_kernels cimport LeastSquares, select_quantile, sum_products
from critcam_ros.geometry.two_view_kernels cimport POSE_SIZE, RectifiedBearings, RectifiedPoint
from critcam_ros.geometry.vectors cimport *

ctypedef struct Displacement:  # of a point's two rays, in radians
    double first_polar
    double second_polar
    double normal  # of the first ray, normal to its epipolar plane
    double in_plane  # of the first ray, in that plane
