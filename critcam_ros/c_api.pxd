# The C declarations that the compiled modules share. A module's .pxd file cimports those that it uses.
#
# Arrays are passed as pointers, through the buffer protocol. So the binaries do not depend on NumPy's version, and
# lack the 20,000 lines of C that typed memoryviews add to a module. A pointer is valid while its array is referenced.

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBUF_FORMAT, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer

cdef extern from *:
    const unsigned long SOURCE_DIGEST  # a macro that setup.py defines


cdef inline void* get_data(array, const char* type_codes, int item_size, Py_ssize_t count, bint is_output) except? NULL:
    """Return the data of a C-contiguous array; raise ValueError unless it has at least `count` items of the type."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | (PyBUF_WRITABLE if is_output else 0))
    cdef void* data = view.buf
    cdef bint has_type = view.itemsize == item_size and view.format[0] in (type_codes[0], type_codes[1])
    cdef bint has_size = 0 <= count <= view.len // item_size
    PyBuffer_Release(&view)
    if not (has_type and has_size):
        raise ValueError(
            f"the array is {array.dtype} of shape {array.shape}; "
            f"expected {count} items of type code {chr(type_codes[0])}"
        )
    return data


# The items behind a `read_` pointer may be read-only. It is not const, as Cython 0.29 has no annotation for that.
cdef inline double* read_float64(array, Py_ssize_t count) except? NULL:
    return <double*>get_data(array, "dd", 8, count, False)

cdef inline double* write_float64(array, Py_ssize_t count) except? NULL:
    return <double*>get_data(array, "dd", 8, count, True)

cdef inline float* read_float32(array, Py_ssize_t count) except? NULL:
    return <float*>get_data(array, "ff", 4, count, False)

cdef inline float* write_float32(array, Py_ssize_t count) except? NULL:
    return <float*>get_data(array, "ff", 4, count, True)

cdef inline Py_ssize_t* read_intp(array, Py_ssize_t count) except? NULL:
    return <Py_ssize_t*>get_data(array, "lq" if sizeof(Py_ssize_t) == 8 else "il", sizeof(Py_ssize_t), count, False)

cdef inline Py_ssize_t* write_intp(array, Py_ssize_t count) except? NULL:
    return <Py_ssize_t*>get_data(array, "lq" if sizeof(Py_ssize_t) == 8 else "il", sizeof(Py_ssize_t), count, True)

cdef inline short* read_int16(array, Py_ssize_t count) except? NULL:
    return <short*>get_data(array, "hh", 2, count, False)

cdef inline short* write_int16(array, Py_ssize_t count) except? NULL:
    return <short*>get_data(array, "hh", 2, count, True)

# These two also take bool arrays.
cdef inline unsigned char* read_uint8(array, Py_ssize_t count) except? NULL:
    return <unsigned char*>get_data(array, "B?", 1, count, False)

cdef inline unsigned char* write_uint8(array, Py_ssize_t count) except? NULL:
    return <unsigned char*>get_data(array, "B?", 1, count, True)
