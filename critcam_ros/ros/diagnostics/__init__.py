"""What the node reports on /diagnostics and in its log."""
