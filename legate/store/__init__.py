"""The sealed, hash-chained log, on `eventsourcing`."""
