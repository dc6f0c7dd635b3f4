"""Readers of bags, videos, image directories and telemetry. None needs ROS."""
