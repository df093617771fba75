"""Holds the audit to what a real Laravel worker does with jobs that older code queued."""
