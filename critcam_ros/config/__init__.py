"""Parameters, presets and parameter files."""
