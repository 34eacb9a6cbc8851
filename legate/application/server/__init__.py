"""What servers and workers need besides the queue: their life cycle, streams and readiness."""
