"""Telling with regular expressions which jobs are alike, so that few are parsed in full."""
