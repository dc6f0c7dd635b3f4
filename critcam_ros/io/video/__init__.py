"""Video files as a player shows them."""
