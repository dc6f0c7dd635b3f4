# 3-vectors and 3x3 matrices as values, for the compiled modules.
#
# These one-line functions are C, because Cython 3 tests for an exception after each call of its own function that
# returns a struct, and Cython 0.29.28 lacks the keyword `noexcept`.

from libc.math cimport sqrt

cdef extern from "<math.h>":
    """
    typedef struct { double x, y, z; } Vector3;
    typedef struct { Vector3 x, y, z; } Matrix3;

    static inline Vector3 get_axis(Py_ssize_t axis) { return (Vector3){axis == 0, axis == 1, axis == 2}; }
    static inline Vector3 load_vector(double* values) { return (Vector3){values[0], values[1], values[2]}; }
    static inline Vector3 scale(Vector3 a, double factor) {
        return (Vector3){factor * a.x, factor * a.y, factor * a.z};
    }
    static inline Vector3 subtract(Vector3 a, Vector3 b) { return (Vector3){a.x - b.x, a.y - b.y, a.z - b.z}; }
    static inline Vector3 add_scaled(Vector3 a, Vector3 b, double factor) {
        return (Vector3){a.x + factor * b.x, a.y + factor * b.y, a.z + factor * b.z};
    }
    static inline double dot(Vector3 a, Vector3 b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
    static inline Vector3 cross(Vector3 a, Vector3 b) {
        return (Vector3){a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
    }
    static inline double square(double value) { return value * value; }
    static inline double squared_norm(Vector3 a) { return dot(a, a); }
    static inline double norm(Vector3 a) { return sqrt(dot(a, a)); }
    static inline Vector3 reject(Vector3 a, Vector3 direction) { return add_scaled(a, direction, -dot(a, direction)); }
    static inline Vector3 differentiate_by_zoom(Vector3 bearing) {
        return add_scaled((Vector3){0, 0, -bearing.z}, bearing, bearing.z * bearing.z);
    }

    static inline Matrix3 make_diagonal(double value) { return (Matrix3){{value, 0, 0}, {0, value, 0}, {0, 0, value}}; }
    static inline Matrix3 make_cross_matrix(Vector3 a) {
        return (Matrix3){{0, -a.z, a.y}, {a.z, 0, -a.x}, {-a.y, a.x, 0}};
    }
    static inline Matrix3 transpose(Matrix3 m) {
        return (Matrix3){{m.x.x, m.y.x, m.z.x}, {m.x.y, m.y.y, m.z.y}, {m.x.z, m.y.z, m.z.z}};
    }
    static inline Vector3 transform(Matrix3 m, Vector3 a) { return (Vector3){dot(m.x, a), dot(m.y, a), dot(m.z, a)}; }
    static inline Vector3 transform_transposed(Matrix3 m, Vector3 a) {
        return add_scaled(add_scaled(scale(m.x, a.x), m.y, a.y), m.z, a.z);
    }
    static inline Matrix3 multiply(Matrix3 m, Matrix3 n) {
        return (Matrix3){transform_transposed(n, m.x), transform_transposed(n, m.y), transform_transposed(n, m.z)};
    }
    static inline Matrix3 scale_matrix(Matrix3 m, double factor) {
        return (Matrix3){scale(m.x, factor), scale(m.y, factor), scale(m.z, factor)};
    }
    static inline Matrix3 add_scaled_matrix(Matrix3 m, Matrix3 n, double factor) {
        return (Matrix3){add_scaled(m.x, n.x, factor), add_scaled(m.y, n.y, factor), add_scaled(m.z, n.z, factor)};
    }
    static inline Matrix3 add_outer(Matrix3 m, Vector3 a, Vector3 b) {
        return (Matrix3){add_scaled(m.x, b, a.x), add_scaled(m.y, b, a.y), add_scaled(m.z, b, a.z)};
    }
    static inline double trace(Matrix3 m) { return m.x.x + m.y.y + m.z.z; }
    static inline double determinant(Matrix3 m) { return dot(m.x, cross(m.y, m.z)); }
    static inline Matrix3 adjugate(Matrix3 m) {
        return transpose((Matrix3){cross(m.y, m.z), cross(m.z, m.x), cross(m.x, m.y)});
    }
    static inline Matrix3 invert(Matrix3 m) { return scale_matrix(adjugate(m), 1 / determinant(m)); }
    """
    ctypedef struct Vector3:
        double x, y, z

    ctypedef struct Matrix3:
        Vector3 x, y, z  # the rows

    Vector3 get_axis(Py_ssize_t axis)  # 0 to 2
    Vector3 load_vector(double* values)
    Vector3 scale(Vector3 a, double factor)
    Vector3 subtract(Vector3 a, Vector3 b)
    Vector3 add_scaled(Vector3 a, Vector3 b, double factor)  # a + factor b
    double dot(Vector3 a, Vector3 b)
    Vector3 cross(Vector3 a, Vector3 b)
    double square(double value)
    double squared_norm(Vector3 a)
    double norm(Vector3 a)
    Vector3 reject(Vector3 a, Vector3 direction)  # the part of `a` perpendicular to the unit `direction`
    Vector3 differentiate_by_zoom(Vector3 bearing)  # of a unit bearing, by the log of a factor on its x and y

    Matrix3 make_diagonal(double value)
    Matrix3 make_cross_matrix(Vector3 a)
    Matrix3 transpose(Matrix3 m)
    Vector3 transform(Matrix3 m, Vector3 a)  # m a
    Vector3 transform_transposed(Matrix3 m, Vector3 a)
    Matrix3 multiply(Matrix3 m, Matrix3 n)
    Matrix3 scale_matrix(Matrix3 m, double factor)
    Matrix3 add_scaled_matrix(Matrix3 m, Matrix3 n, double factor)
    Matrix3 add_outer(Matrix3 m, Vector3 a, Vector3 b)  # m + a b^T
    double trace(Matrix3 m)
    double determinant(Matrix3 m)
    Matrix3 adjugate(Matrix3 m)
    Matrix3 invert(Matrix3 m)

ctypedef Vector3* Vectors  # the layout of an (n, 3) float64 array
ctypedef Matrix3* Matrices  # the layout of an (n, 3, 3) float64 array
