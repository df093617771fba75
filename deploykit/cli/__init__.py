"""The command line: tasks, output, signals and exit codes."""
