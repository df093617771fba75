"""Whether the old release's jobs may go on after what the migrations did to the database."""
