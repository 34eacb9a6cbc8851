"""Templates and conditions as effects: a replay takes their values from the record."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from legate.domain.definition import Definition
from legate.domain.errors import StoreError
from legate.domain.events import TemplateEvaluated
from legate.domain.values import Json, as_text, canonical
from legate.runtime.journal import At, Branch, Diverged, RunFailed

if TYPE_CHECKING:
    from legate.runtime.turn import Brief, Turn


async def evaluate(turn: Turn, branch: Branch, key: str, brief: Brief) -> Json:
    """The value of what the agent's definition has at `key`, such as `edges.2.condition`."""
    name, source = turn.definition.name, _at(turn.definition, key)
    recorded = turn.stage.recorded(branch).members.get(name)
    at = branch.next()
    act = partial(_evaluate, turn, at, key, brief)
    outcome = await turn.journal.decide(at, act, TemplateEvaluated)
    before = _at(recorded.definition, outcome.key) if recorded and turn.stage.instead else source
    if before != source:
        raise Diverged(outcome, None, (f"{key} of {name}", as_text(before), as_text(source)))
    if outcome.error is not None:
        raise RunFailed(f"{key}: {outcome.error}")
    return outcome.value


async def _evaluate(turn: Turn, at: At, key: str, brief: Brief) -> TemplateEvaluated:
    from legate.domain import templates

    source, effects = _at(turn.definition, key), turn.effects
    own = turn.journal.run.state((*at["path"], at["ordinal"]))
    given = {"input": brief.request}
    if brief.earlier:
        given["answer"] = list(brief.earlier.values())[-1]
    names = templates.variables(effects.state(own), own, **given)
    condition = source if key.endswith("condition") else None
    value: Json
    try:
        if condition:
            value = templates.holds(source, names)
        else:
            value = (templates.render if key == "instruction" else templates.fill)(source, names)
        return TemplateEvaluated(
            **at, key=key, condition=condition, value=canonical(value, "its value", effects.mask)
        )
    except StoreError:
        raise
    except Exception as error:
        reason = effects.say(error)
        if missing := reason.partition("UndefinedError: ")[2]:
            reason = f"{missing}; if it may be missing from the state, add `| default(…)`"
        elif isinstance(error, TypeError) and "'str'" in reason:
            reason += "; `| int` or an output_type makes a number of text"
        return TemplateEvaluated(**at, key=key, condition=condition, error=reason)


def _at(definition: Definition, key: str) -> Json:
    value: Json = definition
    for part in key.split("."):
        value = value[int(part)] if part.isdigit() else getattr(value, part)
    return value
