"""A fake of Gemini's generateContent API."""

import base64
import hashlib
import re

from tests.servers.base import (
    Failure,
    Json,
    Raw,
    Script,
    Server,
    Turn,
    fragments,
    require,
    sse,
    subschemas,
)

PLACEHOLDER = "skip_thought_signature_validator"

_METHOD = r"models/[^:]+:(generateContent|streamGenerateContent\?alt=sse)"
_MEDIA = re.compile(r"image/(png|jpeg|webp|hei[cf])|application/pdf|audio/(?!x-).+")
_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}")


class GeminiServer(Server):
    """Refuses unpaired calls, bad names, unsupported schemas and missing or misplaced signatures.

    It signs a reply's first call or, without calls, its last text. `signatures` lists those
    given, as bytes. Another GeminiServer accepts them, for the same model. Calls have no id
    unless the script gives one.
    """

    model = "gemini/gemini-test"

    def __init__(self, script: Script = (), *, key: str = "AIza-test-0123456789") -> None:
        super().__init__(script)
        self.key = key
        self.signatures: list[bytes] = []

    @property
    def env(self) -> dict[str, str]:
        return {"GOOGLE_GEMINI_BASE_URL": self.url, "GOOGLE_API_KEY": self.key}

    def check_access(self, path: str, headers: dict[str, str]) -> None:
        require(re.fullmatch(rf"/v1(beta)?/{_METHOD}", path), f"{path} is not found.", 404)
        require(headers.get("x-goog-api-key") == self.key, "API key not valid.")

    def check(self, path: str, headers: dict[str, str], body: Json) -> None:
        self.check_access(path, headers)
        declarations = [d for tool in body.get("tools", []) for d in tool["functionDeclarations"]]
        names = [declaration["name"] for declaration in declarations]
        require(len(set(names)) == len(names), "Duplicate function declaration found.")
        for declaration in declarations:
            require(_NAME.fullmatch(declaration["name"]), "Invalid function name.")
            require("parameters" not in declaration, "This fake takes JSON Schema parameters only.")
            if schema := parameters(declaration):
                require(schema.get("type") == "object", "Parameters must be of type OBJECT.")
                _check_schema(schema)
        config = body.get("generationConfig", {})
        if "responseJsonSchema" in config:
            require(config.get("responseMimeType") == "application/json", "Wrong mime type.")
            require(not declarations, "Function calling with a JSON response is unsupported.")
            _check_schema(config["responseJsonSchema"])
        _check_contents(body.get("contents"), _model(path))

    def error(self, failure: Failure) -> Json:
        return {"error": {"code": failure.status, "message": failure.message, **failure.fields}}

    def render(self, turn: Turn, path: str, body: Json) -> Raw:
        streamed = path.endswith("alt=sse")
        earlier = [part for content in body["contents"] for part in content["parts"]]
        if "tools" not in body and (turn.calls or any("functionCall" in part for part in earlier)):
            # At its worst: calls in the history lead it to call again.
            turn = Turn(finish="UNEXPECTED_TOOL_CALL")
        parts: list[Json] = [{"text": turn.thought, "thought": True}] if turn.thought else []
        texts = fragments(turn.text) if streamed else filter(None, [turn.text])
        parts += [{"text": text} for text in texts]
        calls: list[Json] = [
            {"functionCall": {k: v for k, v in fields.items() if v is not None}}
            for fields in ({"name": c.name, "args": c.arguments, "id": c.id} for c in turn.calls)
        ]
        if streamed and turn.text and not calls:
            # In a stream, the signature of a text comes last, on an empty part.
            parts.append({"text": ""})
        if calls or turn.text:
            self._sign(calls[0] if calls else parts[-1], _model(path))
        parts += calls
        thinking = 3 if turn.thought else 0
        usage = {
            "promptTokenCount": 10,
            "candidatesTokenCount": 5,
            "thoughtsTokenCount": thinking,
            "totalTokenCount": 15 + thinking,
        }
        early = parts[:-1] if streamed else []
        last = response(parts[len(early) :], turn.finish or "STOP") | {"usageMetadata": usage}
        if not streamed:
            return Raw(last)
        chunks = [response([part]) | {"usageMetadata": {"promptTokenCount": 10}} for part in early]
        return sse(*chunks) if turn.cut else sse(*chunks, last)

    def _sign(self, part: Json, model: str) -> None:
        # These first bytes are no UTF-8, and differ between the two alphabets of base64.
        nonce = b"\xfb\xff\xfe\x00" + len(self.signatures).to_bytes(4)
        self.signatures.append(_signature(nonce, part, model))
        part["thoughtSignature"] = base64.b64encode(self.signatures[-1]).decode()


class VertexServer(GeminiServer):
    """Vertex AI, in express mode or for the project `shop`, and Google's issuer of tokens.

    `tokens` counts those issued, `token_reply` is the answer, and `paths` has each request's path.
    """

    model = "vertex/gemini-test"

    def __init__(self, script: Script = ()) -> None:
        super().__init__(script)
        self.tokens = 0
        self.token_reply = Raw({"access_token": "ya29.test", "expires_in": 3600})
        self.paths: list[str] = []

    @property
    def env(self) -> dict[str, str]:
        return {"GOOGLE_VERTEX_BASE_URL": self.url, "GOOGLE_API_KEY": self.key}

    def answer(self, path: str, headers: dict[str, str], body: Json) -> Raw:
        if path != "/token":
            return super().answer(path, headers, body)
        self.tokens += 1
        return self.token_reply

    def check_access(self, path: str, headers: dict[str, str]) -> None:
        self.paths.append(path)
        place = r"(projects/shop/locations/[\w-]+/)?"
        found = re.fullmatch(rf"/v1(?:beta1)?/{place}publishers/google/{_METHOD}", path)
        require(found, f"{path} is not found.", 404)
        given = headers.get("authorization"), headers.get("x-goog-api-key")
        wanted = ("Bearer ya29.test", None) if "/projects/" in path else (None, self.key)
        require(given == wanted, "Request had invalid authentication credentials.", 401)


def media_type(part: Json) -> str:
    """The type of the file in a request's part, if it has one. The API takes either spelling."""
    blob = part.get("inlineData", part.get("inline_data", {}))
    return blob.get("mimeType", blob.get("mime_type", ""))


def response(parts: list[Json], finish: str = "") -> Json:
    """A response or one event of a stream, for scripts that build their own."""
    content = {"role": "model", "parts": parts} if parts else {"role": "model"}
    return {"candidates": [{"content": content, **({"finishReason": finish} if finish else {})}]}


def parameters(declaration: Json) -> Json:
    """A function declaration's JSON Schema, if any. The API takes either spelling."""
    return declaration.get("parametersJsonSchema", declaration.get("parameters_json_schema"))


def signature_of(part: Json) -> bytes | None:
    """The signature on a request's part."""
    encoded = part.get("thoughtSignature")
    return base64.urlsafe_b64decode(encoded) if encoded else None


def _model(path: str) -> str:
    service = "vertex/" if "/publishers/" in path else ""
    return service + path.rpartition("/")[2].partition(":")[0]


def _signature(nonce: bytes, part: Json, model: str) -> bytes:
    subject = f"{model} {'functionCall' in part}"
    return nonce + hashlib.sha256(nonce + subject.encode()).digest()


def _check_schema(schema: Json) -> None:
    for part in subschemas(schema):
        require(isinstance(part, dict), "A schema must be an object.")
        require("$schema" not in part, 'Unknown name "$schema".')
        require(part.get("type") != "array" or "items" in part, "items: missing field.")
        if "$ref" in part:
            require(all(key[0] == "$" for key in part), "A $ref cannot have other fields.")
    _check_loops(schema, schema, ())


def _check_loops(schema: Json, root: Json, path: tuple[str, ...]) -> None:
    if reference := schema.get("$ref"):
        require(reference not in path, "A ref loop of required fields was found.")
        target = root.get("$defs", {}).get(reference.removeprefix("#/$defs/"))
        require(target is not None, f"Reference to undefined schema at {reference}.")
        _check_loops(target, root, (*path, reference))
    required = [
        v for k, v in schema.get("properties", {}).items() if k in schema.get("required", ())
    ]
    for child in (*required, *schema.get("anyOf", ()), *filter(None, [schema.get("items")])):
        _check_loops(child, root, path)


def _check_contents(contents: Json, model: str) -> None:
    require(contents, "contents is not specified.")
    unanswered: list[Json] = []
    previous = None
    unpaired = "The function responses of a turn must match the function calls before it."
    for content in contents:
        parts = content.get("parts")
        require(content["role"] in ("user", "model"), "Please use a valid role: user, model.")
        require(parts, "contents.parts must not be empty.")
        results = [part["functionResponse"] for part in parts if "functionResponse" in part]
        require([(r["name"], r.get("id")) for r in results] == unanswered, unpaired)
        require(not results or len(results) == len(parts), "Responses must be alone in a turn.")
        calls = [part for part in parts if "functionCall" in part]
        unanswered = [(c["functionCall"]["name"], c["functionCall"].get("id")) for c in calls]
        if calls:
            require(previous == "user", "A function call turn must come after a user turn.")
            require(calls[0].get("thoughtSignature"), "Function call is missing a signature.")
            require(not any(map(signature_of, calls[1:])), "Misplaced thought signature.")
            require(all(_NAME.fullmatch(name) for name, _ in unanswered), "Invalid function name.")
            ids = [call_id for _, call_id in unanswered if call_id is not None]
            require(all(ids) and len(set(ids)) == len(ids), "Empty or duplicate call id.")
        within = [part for result in results for part in result.get("parts", ())]
        require(not within or "gemini-2" not in model, "Multimodal responses are not supported.")
        require(not any("audio" in media_type(part) for part in within), "Unsupported MIME type.")
        for kind in filter(None, map(media_type, parts + within)):
            require(_MEDIA.fullmatch(kind), f"Unsupported MIME type: {kind}")
        for part in parts:
            require(part != {"text": ""}, "A part must have one initialized field.")
            if (signed := signature_of(part)) and part["thoughtSignature"] != PLACEHOLDER:
                require(signed == _signature(signed[:8], part, model), "Corrupted signature.")
        previous = content["role"]
    require(not unanswered, unpaired)
    require(previous == "user", "Requests ending with a model turn are not supported.")
