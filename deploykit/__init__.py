"""Deploys Laravel apps over SSH without hurting their queues. The API is `deploykit.api`."""
