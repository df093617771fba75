"""Every question that a booted release answers. `app/php/` has a function for each."""
