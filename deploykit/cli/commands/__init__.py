"""Workflows are imported inside the bodies, so that --help loads neither redis nor Fabric."""
