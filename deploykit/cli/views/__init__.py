"""What each command's result looks like to people."""
