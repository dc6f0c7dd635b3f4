from libc.math cimport INFINITY, cbrt, fabs

from critcam_ros.c_api cimport SOURCE_DIGEST, write_float64
from critcam_ros.geometry.linear_algebra_kernels cimport *
from critcam_ros.geometry.robust_kernels cimport LeastSquares
from critcam_ros.geometry.vectors cimport *

ctypedef struct Parameters:  # the layout of a fit's parameter vector; a homography fit lacks the epipole
    double shift_x
    double shift_y
    double perspective_x
    double perspective_y
    double roll
    double zoom
    double stretch
    double shear
    double radial
    double centre_x
    double centre_y
    double epipole_x
    double epipole_y

ctypedef Parameters* ParametersPointer

cdef enum:
    HOMOGRAPHY_PARAMETER_COUNT = 11
    EPIPOLAR_PARAMETER_COUNT = 13
