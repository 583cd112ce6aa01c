"""The steps of the pipelines. Each also works as a plain function."""
