"""`audit --since`: the working tree against a commit, with no server and no queue."""
