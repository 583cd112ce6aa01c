"""The work of the commands that are not flows. Each gives a record, and prints nothing."""
