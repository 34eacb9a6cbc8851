"""Given these events, when this command, then those events."""

import pytest


class Scenario:
    def __init__(self, aggregate):
        self.aggregate = aggregate

    def when(self, command, *args, **kwargs):
        """`command` takes the aggregate first, as a function or as an unbound method."""
        self._decide = lambda: list(command(self.aggregate, *args, **kwargs))
        return self

    def then(self, *events):
        assert self._decide() == list(events)

    def refuses(self, error, match):
        with pytest.raises(error, match=match):
            self._decide()


def given(aggregate, *events):
    for event in events:
        aggregate.evolve(event)
    return Scenario(aggregate)
