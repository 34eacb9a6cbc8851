"""`--server`: the options, and a client of the HTTP API that commands use like `Legate`."""
