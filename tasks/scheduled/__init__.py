"""The steps of runs that nobody starts by hand: the nightly and the watcher."""
