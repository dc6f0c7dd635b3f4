from critcam_ros.c_api cimport SOURCE_DIGEST, read_float32, read_float64, write_float32, write_float64, write_intp

ctypedef struct Node:  # a row of FlatTrees.nodes
    float feature_index
    float threshold
    float left_child
    float class_index

ctypedef Node* Nodes
