"""Text that was not meant as a template gets an error that says how to write it."""

import pytest
from jinja2 import TemplateError

from legate import ConfigurationError
from legate.domain.templates.sandbox import fill, render
from tests.kit import scripted

RAW = r"\{% raw %\}…\{% endraw %\}"
UNKNOWN = ["Leave {{customer}} as it is.", "Write ${{ matrix.os }}.", "${{ inputs.my-name }}"]
BROKEN = ['Reply like {{"a": 1}}', "{{#each items}}", "{% load static %}", "{{ a | money }}"]


@pytest.mark.parametrize("instruction", UNKNOWN)
def test_an_unknown_name_fails_the_run_with_the_escape(app, instruction):
    agent, _ = scripted(app, [], strategy="react", instruction=instruction)
    message = agent.ask("go").error_message
    assert "is undefined; to write braces literally, put them in {% raw %}" in message


@pytest.mark.parametrize("instruction", BROKEN)
def test_a_syntax_error_is_refused_with_the_escape(app, instruction):
    with pytest.raises(ConfigurationError, match=f"instruction: broken template.*{RAW}"):
        scripted(app, [], strategy="react", instruction=instruction)


@pytest.mark.parametrize("evaluate", [render, fill])
@pytest.mark.parametrize("text", ["{{customer}}", BROKEN[0]])
def test_any_template_names_the_escape_when_it_is_evaluated(evaluate, text):
    with pytest.raises(TemplateError, match=RAW):
        evaluate(text, {})


def test_the_escape_gives_the_text_as_it_was_written(app):
    text = " ".join(UNKNOWN + BROKEN)
    instruction = f"{{% raw %}}{text}{{% endraw %}}"
    agent, model = scripted(app, ["ok"], strategy="react", instruction=instruction)
    agent.ask("go")
    assert text in model.requests[0].system
