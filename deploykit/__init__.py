"""Deploys Laravel apps over SSH without hurting their queues."""
