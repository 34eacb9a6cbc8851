"""The shop that `legate demo` runs."""
