"""Two-view geometry. Frames are optical (x right, y down, z forward), and a relative pose maps x2 = R x1 + t."""
