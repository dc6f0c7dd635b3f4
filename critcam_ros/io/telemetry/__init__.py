"""The GPS, gyro, gimbal and lens data that cameras store in or beside their videos."""
