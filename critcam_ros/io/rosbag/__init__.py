"""Readers of MCAP, SQLite and ROS 1 bags that recover what a truncated file still holds."""
