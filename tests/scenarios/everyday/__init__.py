"""Run, logs, env and lock. It is a package so that its tests can share a fleet."""
