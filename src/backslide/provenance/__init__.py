"""What a run was made from: its commit, files and graders."""
