"""Image and video files as cameras store them: which to read, in which order, and with which stamps."""
