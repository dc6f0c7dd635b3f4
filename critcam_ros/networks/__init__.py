"""The depth network and the pose-scoring CNN. They need the extra `networks`; the live node never imports them."""
