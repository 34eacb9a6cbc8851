"""The tools by which a model takes up a skill, reads its files, and puts it down."""

from collections.abc import Mapping

from legate.domain.context import skill_key
from legate.domain.errors import ToolArgumentError
from legate.domain.names import unknown
from legate.knowledge.skills import Skill, load
from legate.tools.context import ToolContext
from legate.tools.tool import Tool, tool

READ_SKILL_FILE = "read_skill_file"
DEACTIVATE_SKILL = "deactivate_skill"


def skill_tools(skills: Mapping[str, Skill]) -> list[Tool]:
    """Instructions go to the state. In a result, they would stay in the conversation for good."""

    def named(name: str, context: ToolContext | None = None) -> Skill:
        if not (skill := skills.get(name.strip().lower())):
            raise ToolArgumentError(unknown("skill", name, skills))
        if context and skill_key(skill.name) not in context.state:
            raise ToolArgumentError(f"the skill {skill.name} is not active")
        return skill

    def activate_skill(name: str, context: ToolContext) -> str:
        """Load a skill's instructions, files and tools. Do that before a task that it fits."""
        known = named(name)
        skill = load(known.file.parent if known.folder else known.file)
        files = f"Its files, for {READ_SKILL_FILE}: {', '.join(skill.files)}" * bool(skill.files)
        context.state[skill_key(known.name)] = f"{skill.instructions}\n\n{files}".strip()
        return f"The skill {known.name} is active. Its instructions are now among yours."

    def deactivate_skill(name: str, context: ToolContext) -> str:
        """Put down a skill that is no longer needed."""
        skill = named(name, context)
        del context.state[skill_key(skill.name)]
        return f"The skill {skill.name} is no longer active."

    def read_skill_file(skill: str, path: str, context: ToolContext) -> str:
        """Read one of the files of an active skill."""
        return named(skill, context).read(path)

    make = tool(effect="read")
    return [make(activate_skill), make(deactivate_skill), make(read_skill_file)]
