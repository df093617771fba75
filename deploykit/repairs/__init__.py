"""Changes to a checkout that let waiting jobs run. No I/O: the workflow tries them, and writes."""
