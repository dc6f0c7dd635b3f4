"""The pose graph: edge scoring, retrieval, view synthesis, rotation and translation averaging."""
