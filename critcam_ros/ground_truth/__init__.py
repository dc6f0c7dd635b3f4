"""Labelled sequences, and readers of their poses and scene depths."""
