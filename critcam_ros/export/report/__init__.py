"""The capture assessment and report.html."""
