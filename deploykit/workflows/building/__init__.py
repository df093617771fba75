"""From a ref or an artifact to a release, and the removal of old ones."""
