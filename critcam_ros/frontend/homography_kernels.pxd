from libc.math cimport log
from libc.string cimport memcpy, memset

from critcam_ros.c_api cimport (
    SOURCE_DIGEST, read_float32, read_float64, read_uint8, write_float32, write_float64, write_uint8
)
from critcam_ros.frontend.primitives cimport Point

# Matches in normalized coordinates, with one array for each coordinate.
ctypedef struct MatchArrays:
    float* x
    float* y
    float* u
    float* v
    int count
    float squared_threshold

ctypedef struct Hypothesis:
    double matrix[9]
    long cost
    int inlier_count

ctypedef MatchArrays* MatchArraysPointer
ctypedef Hypothesis* HypothesisPointer
