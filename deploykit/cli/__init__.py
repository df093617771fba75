"""The command line: tasks, output, signals and exit codes."""

import gc

gc.set_threshold(50_000)  # imports and pages of jobs make many objects, and few cycles
