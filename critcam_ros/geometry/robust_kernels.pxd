from libc.math cimport INFINITY

from critcam_ros.c_api cimport SOURCE_DIGEST, read_uint8, write_float64, write_uint8
from critcam_ros.geometry.linear_algebra_kernels cimport Workspace, solve_linear_system
from critcam_ros.geometry.vectors cimport square

cdef enum:
    MAX_PARAMETER_COUNT = 15
    MAX_MATRIX_SIZE = MAX_PARAMETER_COUNT * MAX_PARAMETER_COUNT


cdef class QuantileSelector:
    cdef Workspace _workspace
    cdef double* _scratch

    cdef double select(self, double* values, Py_ssize_t count, double fraction) except *


cdef class LeastSquares:
    cdef Workspace _workspace
    cdef QuantileSelector _selector
    cdef double* _scratch
    cdef Py_ssize_t parameter_count
    cdef Py_ssize_t point_count
    cdef Py_ssize_t dimension
    cdef double* jacobian
    cdef double* residuals
    cdef double* squared_residuals
    cdef double* weights
    cdef double[MAX_MATRIX_SIZE] _normal_matrix
    cdef double[MAX_MATRIX_SIZE] _factored_matrix
    cdef double[MAX_PARAMETER_COUNT] gradient
    cdef double cost

    cdef void update_squared_residuals(self, double* step) except *
    cdef double select_squared_residual(self, double fraction) except *
    cdef void set_robust_weights(self, double squared_scale) except *
    cdef void accumulate(self) except *
    cdef void solve_step(self, double* prior_information, double prior_weight, double* state, double* step) except *
    cdef void invert_normal_matrix(self, double* prior_information, double prior_weight, double* inverse) except *
    cdef void _solve(self, double* prior_information, double prior_weight, double* right_sides, Py_ssize_t column_count) except *


cdef double select_quantile(double* scratch, Py_ssize_t count, double fraction) except *
cdef double sum_products(double* first, double* second, Py_ssize_t count) except *
cdef double compute_robust_weight(double squared_residual, double squared_scale) except *
