"""The node as a child process, over DDS on localhost."""
