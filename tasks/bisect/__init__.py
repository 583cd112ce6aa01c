"""The steps that find the commit that broke a category or a case."""
