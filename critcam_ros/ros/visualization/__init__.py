"""The topics for RViz."""
