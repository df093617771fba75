"""Reading Redis and Valkey queues while they move, without writing anything."""
