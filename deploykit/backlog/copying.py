"""When a host edits a long Redis list through a copy, instead of in place.

The host measures the list and the memory as it gets there, since it may be alone by then.
"""

COPYING = {
    # A step is one job that Redis passes on its way to another. A billion take about a second.
    "worth_steps": 300_000_000,
    # How many times the memory that Redis uses must fit: under `maxmemory`, or else what is free.
    "maxmemory_factor": 2.5,
    "free_memory_factor": 3,
}
