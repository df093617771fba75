"""Reading the waiting jobs, and having them judged."""
