from libc.math cimport exp, fabs

from critcam_ros.c_api cimport SOURCE_DIGEST, write_float64
from critcam_ros.geometry.linear_algebra_kernels cimport *
from critcam_ros.geometry.robust_kernels cimport LeastSquares, QuantileSelector, compute_robust_weight, sum_products
from critcam_ros.geometry.vectors cimport *

cdef enum:  # the offsets of the groups of three values in the state of the intrinsics fit
    LENS = 0  # -log(focal ratio) and two radial terms
    ROTATION = 3  # an increment
    SHUTTER_SUM = 6  # a rotation in proportion to the sum of a point's two image rows
    SHUTTER_DIFFERENCE = 9  # one in proportion to their difference
    WARP = 12  # the second image's shift in x and y, and its zoom
    STATE_SIZE = 15

ctypedef struct CorrectedBearing:
    Vector3 direction
    Vector3 gain_derivative  # of `direction`, by the logarithm of the radial gain
    Vector3 radial_basis  # the derivatives of that logarithm by the lens values
    double image_scale  # from an angle at `direction` to the uncorrected image plane
