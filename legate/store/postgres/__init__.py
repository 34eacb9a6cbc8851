"""The log on PostgreSQL, which many machines share."""
