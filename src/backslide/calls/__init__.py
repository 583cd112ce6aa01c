"""Model calls: seen, replayed, metered and paced."""
