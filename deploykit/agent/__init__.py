"""Acting on a host, through a process that can finish without us."""
