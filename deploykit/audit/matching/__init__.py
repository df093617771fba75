"""Grouping alike jobs, so that only one of each group is parsed in full."""
