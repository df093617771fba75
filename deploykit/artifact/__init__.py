"""Code that CI built: a directory or an archive on this machine, checked and packed for upload."""
