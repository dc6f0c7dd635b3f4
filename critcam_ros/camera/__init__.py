"""Camera models, calibration files and CameraInfo."""
