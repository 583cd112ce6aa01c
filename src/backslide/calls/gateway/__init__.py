"""Seeing the model calls of other processes, through a server on loopback that stands in for their providers."""
