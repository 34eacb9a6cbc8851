"""What goes into a request besides the conversation: skills, a summary and fragments."""

from collections.abc import Sequence
from functools import partial

from legate.auth.url_passwords import mask_passwords
from legate.domain.errors import StoreError
from legate.domain.messages import Message
from legate.domain.session.contents import Blueprint, Frame
from legate.domain.session.context import Fragment, room_in, skill_key, tokens_in
from legate.domain.session.events import ContextAssembled
from legate.domain.session.state import State
from legate.domain.values import as_text, canonical
from legate.runtime.context.frames import prompt
from legate.runtime.journal import At
from legate.runtime.turn import Turn
from legate.tools.user_code import USER_FAULTS

_DEFAULT_BUDGET = 4000
_TIERS = ("always", "phase", "retrieved")
_AROUND_A_FRAGMENT = 12


def active_skills(blueprint: Blueprint, state: State) -> dict[str, str]:
    """The instructions of the skills that are active in this state, by name."""
    keys = {card.name: skill_key(card.name) for card in blueprint.skills}
    return {name: as_text(state[key]) for name, key in keys.items() if key in state}


def disclosed(blueprint: Blueprint, active: Sequence[str]) -> Blueprint:
    """The blueprint without the tools that belong only to inactive skills."""
    held = {tool for card in blueprint.skills for tool in card.tools}
    held -= {tool for card in blueprint.skills if card.name in active for tool in card.tools}
    return blueprint.but(tools=tuple(tool for tool in blueprint.tools if tool.name not in held))


def extended(frame: Frame, blueprint: Blueprint, skills: dict[str, str], summary: str) -> Frame:
    listed = "\n".join(f"- {card.name}: {card.description}" for card in blueprint.skills)
    sections = {
        "skills": listed and prompt(blueprint, "skills", skills=listed),
        **{f"skill {n}": prompt(blueprint, "skill", name=n, text=t) for n, t in skills.items()},
        "summary": summary and prompt(blueprint, "summary", summary=summary),
    }
    added = {source: text for source, text in sections.items() if text}
    return frame.but(
        system="\n\n".join(filter(None, [frame.system, *added.values()])),
        sections=tuple((source, tokens_in(text)) for source, text in added.items()),
    )


async def assemble(turn: Turn) -> list[Message]:
    """Gather the context for a turn's requests. It is not added to the conversation."""
    at = turn.branch.next()
    assembled = await turn.journal.decide(at, partial(_gather, turn, at), ContextAssembled)
    return [assembled.message] if assembled.fragments else []


async def _gather(turn: Turn, at: At) -> ContextAssembled:
    """Select the fragments that fit the context budget, in the order of their tiers."""
    effects, window = turn.effects, turn.blueprint().window
    budget = turn.definition.context_budget or _DEFAULT_BUDGET
    budget = left = min(budget, room_in(window) // 3) if window else budget
    try:
        offered = (
            await effects.bound.gather(turn.agent_input.request) if effects.bound.gather else []
        )
    except StoreError:
        raise
    except USER_FAULTS as failure:
        offered = [Fragment.of("retrieved", "(all)", "", effects.say(failure))]
    taken, left_out = [], []
    for each in sorted(offered, key=lambda each: _TIERS.index(each.tier)):
        texts = canonical(
            [each.source, mask_passwords(each.text), each.reason], "a fragment", effects.mask
        )
        fragment = Fragment.of(each.tier, *texts)
        size = fragment.tokens + tokens_in(fragment.source) + _AROUND_A_FRAGMENT
        if not fragment.text:
            left_out.append(fragment)
        elif size > left:
            left_out.append(fragment.left_out(f"only {left:,} tokens of the budget were left"))
        else:
            taken.append(fragment)
            left -= size
    return ContextAssembled(**at, budget=budget, fragments=tuple(taken), left_out=tuple(left_out))
