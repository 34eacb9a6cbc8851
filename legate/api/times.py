"""Times in queries."""

from datetime import datetime
from typing import Annotated

from pydantic import BeforeValidator

# Alone, pydantic would take `2026` for seconds since 1970.
Time = Annotated[datetime, BeforeValidator(datetime.fromisoformat)]
