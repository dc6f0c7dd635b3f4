"""The name that the kernels cimport from; c_api.pxd holds the code. Nothing imports it at run time."""
