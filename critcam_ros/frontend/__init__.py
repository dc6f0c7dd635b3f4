"""From pixels to correspondences: preprocessing, tracking, matching and motion segmentation."""
