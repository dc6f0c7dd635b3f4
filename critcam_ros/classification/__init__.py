"""From correspondences to a verdict: features, AdaBoost and the early-exit cascade."""
