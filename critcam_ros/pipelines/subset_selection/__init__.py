"""`--count`: select a fixed number of the distinct views, as a shortest path through them."""
