import copy
import json

import pytest
from jsonschema import Draft202012Validator

from legate.domain.messages import ModelError
from legate.models.schemas import inlined, object_root, parameters
from tests.models.remote import AWKWARD_SCHEMAS, arguments, tool


@pytest.mark.parametrize("schema", AWKWARD_SCHEMAS.values(), ids=AWKWARD_SCHEMAS)
def test_rewriting_gives_a_valid_schema_and_spares_the_original(schema):
    spec = tool("t", copy.deepcopy(schema))

    sent = parameters(spec, inline=True)

    Draft202012Validator.check_schema(sent)
    assert "$" not in json.dumps(sent)
    assert spec.parameters == schema


def test_recursion_is_described_for_three_levels_and_allowed_beyond():
    def tree(depth, label):
        return {"label": "x", "children": [tree(depth - 1, label)]} if depth else label

    fits = Draft202012Validator(inlined(AWKWARD_SCHEMAS["recursive"], "it")).is_valid

    assert fits(tree(6, {"label": "leaf", "children": []}))
    assert not fits(tree(2, {"label": 7, "children": []}))


def test_property_names_and_defaults_are_not_taken_for_keywords():
    schema = arguments(**{"$ref": {"default": {"$ref": "x"}}, "definitions": {"type": "string"}})

    assert inlined(schema, "it") == schema


def test_a_union_of_objects_becomes_one_object_that_allows_each():
    merged = object_root(AWKWARD_SCHEMAS["union"], "it")
    fits = Draft202012Validator(merged).is_valid

    assert (list(merged["properties"]), merged["required"]) == (
        ["kind", "lives", "tricks"],
        ["kind"],
    )
    assert fits({"kind": "cat", "lives": 9})
    assert fits({"kind": "dog", "tricks": {}})
    assert not fits({"kind": "cow"})


def test_an_intersection_keeps_the_properties_of_both_sides():
    merged = object_root({"allOf": [arguments(a={}), arguments(b={})]}, "it")

    assert sorted(merged["properties"]) == sorted(merged["required"]) == ["a", "b"]


def test_a_union_with_anything_but_objects_has_no_object_root():
    assert object_root({"anyOf": [arguments(a={}), {"type": "null"}]}, "it") is None


def test_references_that_multiply_are_refused_by_name():
    defs = {str(n): {"anyOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)}
    schema = {**arguments(a={"$ref": "#/$defs/0"}), "$defs": defs | {"40": {}}}

    with pytest.raises(ModelError, match=r"the tool 'bomb'.*10,000 parts"):
        parameters(tool("bomb", schema), inline=True)
