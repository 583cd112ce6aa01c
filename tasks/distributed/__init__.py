"""Drawing samples in other processes: one coordinator, and its workers."""
