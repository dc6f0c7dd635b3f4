"""Samples, classifier and edge model training, and adaptation."""
