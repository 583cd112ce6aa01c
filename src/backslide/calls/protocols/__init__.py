"""Reading the requests and replies of each provider's API."""
