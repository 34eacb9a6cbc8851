import json

import jsonschema
import pytest
import yaml

from tests.api.serving import filled, problem

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def schema(client):
    return client.get("/openapi.json").json()


def operations(schema):
    return [(path, *each) for path, item in schema["paths"].items() for each in item.items()]


@pytest.mark.parametrize(
    ("session_id", "query", "statuses"),
    [
        ("nobody", {}, {200, 404, 409, 422}),
        ("first", {"limit": 0}, {200, 422}),
        ("first", {}, {200, 404, 409, 422}),
    ],
)
def test_every_route_answers_as_declared(client, schema, session_id, query, statuses):
    seen = set()
    for path, method, operation in operations(schema):
        if method != "get" and path.startswith("/api/v1/agents/"):
            continue
        dry = {"dry_run": True} if method == "delete" else {}
        ending = {"follow": False} if path.endswith("/stream") else {}
        response = client.request(method, filled(path, session_id), params=query | dry | ending)
        content = operation["responses"][str(response.status_code)]["content"]
        media_type = response.headers["content-type"].removesuffix("; charset=utf-8")
        declared = content[media_type]
        whole = {**declared.get("schema", {}), "components": schema["components"]}
        read = {"json": json.loads, "yaml": yaml.safe_load}.get(media_type[-4:], str)
        body = read(response.text)
        jsonschema.Draft202012Validator(whole).validate(body)
        seen.add(response.status_code)
    assert seen == statuses


def test_the_bearer_scheme_is_declared_where_it_applies(schema):
    assert schema["components"]["securitySchemes"] == {
        "bearer": {"type": "http", "scheme": "bearer"}
    }
    for path, _, operation in operations(schema):
        guarded = path.startswith(("/api/v1/", "/metrics"))
        assert (operation.get("security") == [{"bearer": []}]) == guarded
        assert ("401" in operation["responses"]) == guarded


def test_no_page_loads_from_a_cdn(client):
    assert problem(client.get("/redoc"), 404) == "Not Found"
    assert client.get("/docs").headers["Location"] == "/docs/README.md"
