"""Synthetic scenes, the renderer and augmentations."""
