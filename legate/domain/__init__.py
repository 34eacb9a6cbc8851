"""Events, aggregates, messages and errors. No I/O, clock or randomness."""
