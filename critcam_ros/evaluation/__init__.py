"""Metrics, reference methods, characterization and tuning."""
