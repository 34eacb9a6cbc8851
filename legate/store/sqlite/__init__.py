"""The log in one SQLite file, which the processes of one machine share."""
