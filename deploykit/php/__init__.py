"""Reading what PHP writes: serialized values and source code."""
