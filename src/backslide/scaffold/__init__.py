"""The files that `backslide init` writes."""
