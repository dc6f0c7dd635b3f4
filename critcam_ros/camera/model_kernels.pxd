from libc.math cimport atan2, cos, sin, sqrt

from critcam_ros.c_api cimport SOURCE_DIGEST, read_float64, write_float64

ctypedef struct Intrinsics:  # the layout of the (12,) array `intrinsics`; the distortion is in OpenCV's order
    double fx, fy, cx, cy
    double k1, k2, p1, p2, k3, k4, k5, k6

ctypedef Intrinsics* IntrinsicsPointer

ctypedef struct Point:  # on the plane z = 1
    double x, y

ctypedef struct Distortion:  # distorted = numerator / denominator * undistorted + tangential
    double numerator, denominator
    Point tangential
