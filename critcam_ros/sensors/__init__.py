"""Motion priors: samples of odometry, gyro, GPS and gimbal, their calibration against the images, and their health."""
