"""deploykit beside the usual ways to deploy. `invoke bench` runs these; the tests time nothing."""
