"""Old code that is not a worker: daemons, PHP-FPM and commands that are still running."""
