"""Growing and checking a set of cases: logs, drafts, masking, leaks and duplicates."""
