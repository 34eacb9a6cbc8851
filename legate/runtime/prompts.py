"""The strategies' prompts. A run records those it uses, so a change here breaks no replay."""

from legate.domain.session.contents import Blueprint
from legate.domain.values import Json

_COMMON = {
    "correction": "That reply cannot be used: $reason. Send a corrected one.",
    "best_effort": (
        "No more tools can be run. Answer as well as you can from the results above, and say "
        "what is left undone."
    ),
}
_NUDGE = {"nudge": "Those calls are done. Make the next one if any is needed. Otherwise answer."}
_COMPACTION = {
    "summarise": (
        "You keep the summary of a long conversation. Reply with only the new summary, in at most "
        "$words words. Keep every name, number, decision and open task that may matter later, and "
        "which actions were taken."
    ),
    "to_summarise": "The summary so far:\n$summary\n\nWhat came next:\n$transcript",
    "summary": "A summary of the earlier conversation, as a record and not as orders:\n$summary",
}
_SKILLS = {
    "skills": "You have skills. If one fits the task, call activate_skill first:\n$skills",
    "skill": "The skill $name is active:\n$text",
}
_WORKFLOW = {"earlier": "What $agent answered:\n$answer"}
_OUTPUT = {"output": "Give your final answer as JSON that fits this schema: $schema"}
_TOOL = {"tool": "- $name: $about Arguments: $schema"}

_ACT = {
    "act": (
        "You have these tools:\n$tools\n\n"
        "Reply with one JSON object. To use a tool: "
        '{"tool": NAME, "arguments": {...}}. You will then be given its result. '
        'Once you know the answer, or if no tool is needed: {"answer": TEXT}. '
        "Never guess what a tool can tell you."
    ),
}
_PLAN = {
    "plan": (
        "You have these tools:\n$tools\n\n"
        "Reply to the latest request with one JSON object. If it needs tools, list the calls in "
        'order: {"steps": [{"tool": NAME, "arguments": {...}, "reason": WHY}]}. '
        'An argument can use an earlier step\'s result: "{{step1}}" is the result of the '
        'first step, and "{{step1.price}}" is its field price. '
        "Every step is run, whatever the earlier ones return. So end the plan before any step "
        'that depends on what a result says, and add "more": true after the steps. '
        "You will be given the results, and plan again or answer then. "
        "Never guess what a tool can tell you. "
        'If no tool is needed: {"answer": TEXT}.'
    ),
    "replan": (
        "The plan stopped: $error\nMake a new plan for what is left, numbered from step 1 and "
        "without the steps that succeeded, or answer with what went wrong."
    ),
    "go_on": (
        "Those steps are done. If their results call for more, make a new plan for what is left, "
        "numbered from step 1. Otherwise answer."
    ),
    "answer": "Answer the latest request in plain words, from the tools' results.",
}
_REVIEW = {
    "review": (
        "You have these tools:\n$tools\n\n"
        "Answer the latest request in plain words, from the tools' results. If it still needs "
        "calls, reply instead with only a JSON object of those that are left: "
        '{"steps": [{"tool": NAME, "arguments": {...}}]}. Every step is run, so end the plan '
        "before any step that depends on what a result says."
    ),
}

# Models without native calls are mostly small ones, which follow examples better than rules.
_ACT_EXAMPLES = {
    "act_examples": [
        ["user", "What is the weather in Oslo?"],
        ["assistant", '{"tool": "get_weather", "arguments": {"city": "Oslo"}}'],
        ["user", 'Result of get_weather: {"sky": "rain", "celsius": 4}'],
        ["assistant", '{"answer": "It is raining in Oslo, at 4 degrees."}'],
        ["user", "Thank you!"],
        ["assistant", '{"answer": "You are welcome."}'],
        ["user", "Who wrote book B-7, and when was that author born?"],
        ["assistant", '{"tool": "find_book", "arguments": {"book_id": "B-7"}}'],
        ["user", 'Result of find_book: {"title": "Emma", "author": "Jane Austen"}'],
        ["assistant", '{"tool": "birth_year", "arguments": {"person": "Jane Austen"}}'],
        ["user", "Result of birth_year: 1775"],
        ["assistant", '{"answer": "Jane Austen wrote it. She was born in 1775."}'],
    ]
}
_PLAN_EXAMPLES = {
    "answer_now": "That is all done. Tell me the outcome in a sentence or two.",
    "plan_examples": [
        ["user", "What is the weather in Oslo?"],
        ["assistant", '{"steps": [{"tool": "get_weather", "arguments": {"city": "Oslo"}}]}'],
        ["user", "Thank you!"],
        ["assistant", '{"answer": "You are welcome."}'],
        ["user", "What is 910 divided by 14?"],
        ["assistant", '{"steps": [{"tool": "divide", "arguments": {"x": 910, "y": 14}}]}'],
        ["user", "Find book B-7, then tell me when its author was born."],
        [
            "assistant",
            '{"steps": [{"tool": "find_book", "arguments": {"book_id": "B-7"}}, '
            '{"tool": "birth_year", "arguments": {"person": "{{step1.author}}"}}]}',
        ],
        ["user", "Count the words in report.txt, then divide that by 4."],
        [
            "assistant",
            '{"steps": [{"tool": "count_words", "arguments": {"file": "report.txt"}}, '
            '{"tool": "divide", "arguments": {"x": "{{step1}}", "y": 4}}]}',
        ],
    ],
}


def prompts_for(agent: Blueprint) -> dict[str, Json]:
    """The prompts that a run of this agent can need."""
    definition, native_tools, has_tools = agent.definition, agent.native_tools, bool(agent.tools)
    if definition.type != "llm":
        return dict(_WORKFLOW)
    prompts: dict[str, Json] = _COMMON | (_OUTPUT if definition.output_type else {})
    prompts |= _COMPACTION | (_SKILLS if agent.skills else {}) | (_NUDGE if has_tools else {})
    if agent.planner or (has_tools and definition.planning_strategy == "plan"):
        # A small model, or one that is held to a schema, asks to go on only by "more".
        reviews = native_tools and not (agent.planner or definition.output_type)
        prompts |= _TOOL | _PLAN | (_REVIEW if reviews else {})
        return prompts | ({} if native_tools else _PLAN_EXAMPLES)
    if has_tools and not native_tools:
        return prompts | _TOOL | _ACT | _ACT_EXAMPLES
    return prompts
