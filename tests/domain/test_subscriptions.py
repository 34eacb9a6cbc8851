import pytest

from legate import ConfigurationError, ConflictError, NotFoundError
from legate.domain.subscriptions import Subscription, SubscriptionAdded, SubscriptionRemoved
from tests.domain.deciding import given

FIELDS = {
    "name": "ends",
    "id": "1",
    "url": "https://hooks.example/",
    "events": ("run.finished",),
    "secret": "ENV:KEY",
    "agent": None,
}
ADDED = SubscriptionAdded(**FIELDS)


def adding(*events, **changed):
    return given(Subscription(), *events).when(Subscription.add, **FIELDS | changed)


def test_a_name_has_one_subscription_at_a_time():
    adding().then(ADDED)
    adding(ADDED).refuses(ConflictError, "already a subscription 'ends'")
    adding(ADDED, SubscriptionRemoved()).then(ADDED)


@pytest.mark.parametrize("events", ["run.finished", ["run.finished", "run.finished"]])
def test_each_event_type_is_kept_once(events):
    adding(events=events).then(ADDED)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"name": "a b"}, "subscription's name"),
        ({"events": []}, "at least one event type"),
        ({"events": ["secret.stored"]}, "unknown event type"),
        ({"agent": ""}, "cannot be empty"),
    ],
)
def test_bad_fields_are_refused(changed, message):
    adding(**changed).refuses(ConfigurationError, message)


def test_a_subscription_is_removed_once():
    remove = (Subscription.remove, "ends", [])
    given(Subscription(), ADDED).when(*remove).then(SubscriptionRemoved())
    given(Subscription()).when(*remove).refuses(NotFoundError, "there are none")
