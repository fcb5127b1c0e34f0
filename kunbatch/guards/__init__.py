"""Guards: the checks that stop a run before it publishes wrong values or loses stored ones. A new guard goes here."""
