"""Writers of the run directory, keyframe images, COLMAP files, bags and the report."""
