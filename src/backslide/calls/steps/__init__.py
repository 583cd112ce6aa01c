"""Working out a sample's steps from its model calls, and storing both with each message only once."""
