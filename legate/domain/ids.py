"""The ids that Legate makes for sessions, and how much of one stands for the whole."""

import re

GENERATED_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
SHORT_ID_CHARS = 8
