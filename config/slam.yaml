# Accept the first sharp frame whose verdict is `good`. Other parameters keep their defaults (docs/parameters.md).
/**:
  ros__parameters:
    min_baseline: 0.0
    graph: "off"
