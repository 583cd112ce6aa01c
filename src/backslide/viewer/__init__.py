"""`backslide view`: a local application over the store, made of the static reports' templates and scripts."""
