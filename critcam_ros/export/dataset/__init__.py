"""The files of a dataset for NeRF and Gaussian splatting. This package does not import pycolmap."""
