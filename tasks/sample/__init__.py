"""Drawing samples: the task, then its graders, then a result for the store."""
