"""A CNN that scores a relative pose from the distance maps of two depth scans."""
