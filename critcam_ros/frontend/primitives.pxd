# The declarations that the front end's kernels share.

cdef extern from "<stdlib.h>":
    int abs_int "abs"(int)

cdef enum:
    PADDING_PX = 16  # around a padded image: a patch that is centred on its edge fits

ctypedef Py_ssize_t* IndexPointer

ctypedef struct Point:
    double x
    double y

# A 2x2 matrix, by rows.
ctypedef struct Warp:
    double xx
    double xy
    double yx
    double yy


cdef inline Point get_point(float* pixels, Py_ssize_t index):
    return Point(pixels[2 * index], pixels[2 * index + 1])


cdef inline void set_point(float* pixels, Py_ssize_t index, Point point):
    pixels[2 * index] = <float>point.x
    pixels[2 * index + 1] = <float>point.y


cdef inline Point map_point(double* homography, Point point):
    cdef double scale = 1 / (homography[6] * point.x + homography[7] * point.y + homography[8])
    return Point(
        scale * (homography[0] * point.x + homography[1] * point.y + homography[2]),
        scale * (homography[3] * point.x + homography[4] * point.y + homography[5]),
    )


cdef inline Warp compute_jacobian(double* homography, Point point):
    cdef double scale = 1 / (homography[6] * point.x + homography[7] * point.y + homography[8])
    cdef Point mapped = map_point(homography, point)
    return Warp(
        scale * (homography[0] - mapped.x * homography[6]),
        scale * (homography[1] - mapped.x * homography[7]),
        scale * (homography[3] - mapped.y * homography[6]),
        scale * (homography[4] - mapped.y * homography[7]),
    )
