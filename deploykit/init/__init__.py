"""`init`: from a host that deploykit has never seen to a playbook that deploys it."""
