import os

import pytest

from legate import Legate
from tests.api.serving import TOKEN
from tests.application.telemetry.collector import receiving


@pytest.fixture
def app(home):
    with Legate(api_token=TOKEN) as app:
        yield app


@pytest.fixture
def collector(home):
    with receiving() as receiver:
        os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = receiver.url
        yield receiver
