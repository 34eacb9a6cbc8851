"""Templates and conditions as effects: a replay takes their values from the record."""

from functools import partial

from legate.domain.agent.definition import Definition
from legate.domain.errors import LegateError, StoreError
from legate.domain.session.events import TemplateEvaluated
from legate.domain.values import Json, as_text, canonical
from legate.runtime.journal import At, Branch, Diverged, RunFailed
from legate.runtime.turn import AgentInput, Turn


async def evaluate(turn: Turn, branch: Branch, key: str, agent_input: AgentInput) -> Json:
    """Evaluate the template at `key` of the agent's definition, such as `edges.2.condition`."""
    name, source = turn.definition.name, _at(turn.definition, key)
    recorded = turn.run_context.recorded(branch).members.get(name)
    at = branch.next()
    act = partial(_evaluate, turn, at, key, agent_input)
    outcome = await turn.journal.decide(at, act, TemplateEvaluated)
    before = (
        _at(recorded.definition, outcome.key) if recorded and turn.run_context.instead else source
    )
    if before != source:
        raise Diverged(outcome, None, (f"{key} of {name}", as_text(before), as_text(source)))
    if outcome.error is not None:
        raise RunFailed(f"{key}: {outcome.error}")
    return outcome.value


async def _evaluate(turn: Turn, at: At, key: str, agent_input: AgentInput) -> TemplateEvaluated:
    from legate.domain.templates.sandbox import fill, holds, render
    from legate.domain.templates.variables import variables
    from legate.runtime.templates.limits import run_limited

    source, effects = _at(turn.definition, key), turn.effects
    address = (*at["path"], at["ordinal"])
    own = turn.journal.run.state(address)
    given = {"input": agent_input.request}
    if agent_input.earlier:
        given["answer"] = list(agent_input.earlier.values())[-1]
    names = variables(effects.state(own), own, **given)
    condition = source if key.endswith("condition") else None
    function = holds if condition else render if key == "instruction" else fill
    try:
        value = await turn.journal.unless_stopped(
            address, lambda: run_limited(function, source, names)
        )
        return TemplateEvaluated(
            **at, key=key, condition=condition, value=canonical(value, "its value", effects.mask)
        )
    except StoreError:
        raise
    except Exception as error:
        from jinja2 import UndefinedError

        reason = effects.say(error)
        if isinstance(error, UndefinedError):
            missing = effects.say(LegateError(str(error)))  # Without the class's name.
            reason = f"{missing}; if it may be missing from the state, add `| default(…)`"
        elif isinstance(error, TypeError) and "'str'" in reason:
            reason += "; `| int` or an output_type makes a number of text"
        return TemplateEvaluated(**at, key=key, condition=condition, error=reason)


def _at(definition: Definition, key: str) -> Json:
    value: Json = definition
    for part in key.split("."):
        value = value[int(part)] if part.isdigit() else getattr(value, part)
    return value
