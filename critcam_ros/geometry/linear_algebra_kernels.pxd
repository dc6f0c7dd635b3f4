from libc.math cimport copysign, cos, fabs, sin

from critcam_ros.c_api cimport SOURCE_DIGEST, read_float32, read_float64, read_uint8, write_float64
from critcam_ros.geometry.vectors cimport *

ctypedef Py_ssize_t* CountPointer

ctypedef struct Eigensystem:
    Vector3 values  # in descending order
    Matrix3 vectors  # the rows


cdef class Workspace:
    cdef list _buffers

    cdef double* allocate_values(self, Py_ssize_t count) except *
    cdef Vectors allocate_vectors(self, Py_ssize_t count) except *
    cdef double* read_values(self, array, Py_ssize_t count) except *
    cdef double* read_selected(self, array, mask, Py_ssize_t* selected_count) except *
    cdef Vectors read_vectors(self, array, Py_ssize_t count) except *
    cdef Matrices read_matrices(self, array, Py_ssize_t count) except *


cdef object make_array(double* values, Py_ssize_t count)
cdef object make_matrix_array(Matrix3 matrix)
cdef object make_vector_array(Vector3 vector)
cdef void solve_linear_system(double* matrix, Py_ssize_t size, double* right_sides, Py_ssize_t column_count) except *
cdef Eigensystem decompose_symmetric(Matrix3 matrix) except *
cdef Matrix3 find_nearest_rotation(Matrix3 matrix) except *
cdef Matrix3 make_rotation(Vector3 vector) except *
cdef Matrix3 make_frame(Vector3 direction) except *
