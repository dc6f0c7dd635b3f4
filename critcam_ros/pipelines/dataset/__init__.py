"""`critcam dataset`: from a recorded sequence to a checked COLMAP model, one module per stage."""
