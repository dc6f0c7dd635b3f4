# Sharp, evenly spaced keyframes for photogrammetry. Other parameters keep their defaults (docs/parameters.md).
/**:
  ros__parameters:
    min_baseline: 0.1
    min_overlap: 0.7
    min_sharpness: 0.75
    buffer_size: 100
    graph: "decide"
