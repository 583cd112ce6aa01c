"""Running many samples at once, each under a time limit."""
