"""The part of a request that does not change from one call to the next."""

from string import Template
from typing import Any, Literal

from legate.domain.messages import NO_SETTINGS, Message
from legate.domain.session.contents import Blueprint, Frame
from legate.domain.values import Json, as_text, to_json
from legate.runtime.strategies.schemas import action_schema, plan_schema

Purpose = Literal["act", "plan", "review", "answer"]


def prompt(blueprint: Blueprint, name: str, /, **values: str) -> str:
    return Template(str(blueprint.prompts.get(name, ""))).safe_substitute(values)


def frame_for(blueprint: Blueprint, purpose: Purpose, instruction: str | None) -> Frame:
    """The frame for a purpose. It is cached on the blueprint, as its digest is costly."""
    if instruction is not None:
        return _frame(blueprint, purpose, instruction)
    if purpose not in blueprint.frames:
        blueprint.frames[purpose] = _frame(blueprint, purpose, None)
    return blueprint.frames[purpose]


def plain_frame(
    blueprint: Blueprint, instruction: str | None, guide: str = "", **fields: Any
) -> Frame:
    """Build a frame whose system prompt is the instruction, then the prompt named `guide`.

    `instruction` is the rendered text if the agent's own is a template.
    """
    definition = blueprint.definition
    tools = "\n".join(
        prompt(blueprint, "tool", name=t.name, about=t.description, schema=as_text(t.parameters))
        for t in blueprint.tools
    )
    system = [
        definition.instruction if instruction is None else instruction,
        prompt(blueprint, guide, tools=tools),
        prompt(blueprint, "output", schema=to_json(definition.output_type)),
    ]
    examples: Json = blueprint.prompts.get(f"{guide}_examples", ())
    return Frame(
        model=blueprint.model,
        system="\n\n".join(filter(None, system)),
        examples=tuple(Message(role=role, text=text) for role, text in examples),
        temperature=definition.temperature,
        settings=definition.model_settings or NO_SETTINGS,
        **fields,
    )


def _frame(blueprint: Blueprint, purpose: Purpose, instruction: str | None) -> Frame:
    tools, output = blueprint.tools, blueprint.definition.output_type
    if purpose == "plan":
        schema = plan_schema(tools, output, more="go_on" in blueprint.prompts)
        return plain_frame(blueprint, instruction, "plan", output_schema=schema)
    if purpose == "review":
        return plain_frame(blueprint, instruction, "review")
    if purpose == "answer" or not tools:
        return plain_frame(blueprint, instruction, "answer", output_schema=output)
    if blueprint.native_tools:
        return plain_frame(blueprint, instruction, tools=tools)
    return plain_frame(blueprint, instruction, "act", output_schema=action_schema(tools, output))
