from libc.math cimport copysign, fabs

from critcam_ros.c_api cimport SOURCE_DIGEST, write_float64, write_uint8
from critcam_ros.geometry.linear_algebra_kernels cimport *
from critcam_ros.geometry.robust_kernels cimport LeastSquares, sum_products
from critcam_ros.geometry.vectors cimport *

cdef enum:
    POSE_SIZE = 5  # the first frame's rotation about x and y; the second frame's about x, y and z

ctypedef struct RectifiedPoint:
    Vector3 first  # the unit bearing in the first view's rectified frame; z is the cosine of its polar angle
    Vector3 second
    double first_sin  # of the polar angle
    double second_sin
    double residual  # the epipolar error in radians, scaled to the noise of one coordinate of a bearing
    double residual_scale  # the divisor of that scaling
    double parallax  # the sine of the triangulation angle; negative for a point behind the cameras

ctypedef RectifiedPoint* RectifiedPoints


cdef class RectifiedBearings:
    cdef Workspace _workspace
    cdef Py_ssize_t count
    cdef Vectors first
    cdef Vectors second
    cdef Matrix3 first_frame
    cdef Matrix3 second_frame
    cdef RectifiedPoints points

    cdef void _rectify(self) except *
    cdef void _rotate_frames(self, double* step) except *
    cdef void linearize(self, LeastSquares system) except *
