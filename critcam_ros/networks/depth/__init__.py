"""Single-image depth, learned by view synthesis between posed keyframes."""
