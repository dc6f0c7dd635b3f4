"""Fixtures and harnesses that several test directories and the benchmarks share."""
