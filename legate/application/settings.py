"""Settings, from arguments, the environment, `.env` and `legate.toml`, in that order.

Each setting is a field of `Settings` or `WebhookSettings`. The field's type says how its text is
read: a `bool` is a word such as true or off, an `int` is from 1, and a tuple is a list of words.
"""

import logging
import os
import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import Field, dataclass, field, fields
from pathlib import Path
from typing import Any

from legate import isolation
from legate.application import logs
from legate.domain.agent.webhook import SECRET_FORM, names_a_secret
from legate.domain.errors import ConfigurationError
from legate.domain.validation import unknown
from legate.formatting.text import odd_spaces
from legate.models.registry import DEFAULT_MODEL
from legate.store.locations import Location, location_of

PROJECT_FILE = "legate.toml"
_WEBHOOKS = "webhooks_"
_ROUTE = re.compile(r"(/[\w~-][\w.~-]*)*", re.ASCII)
_AGENT = "/:agent_name"
_TAKEN_ROUTES = ("/api/", "/v1/", "/a2a/", "/mcp")
_LOG_LEVELS = {
    **{name: getattr(logging, name) for name in ("DEBUG", "INFO", "WARN", "WARNING", "ERROR")},
    "FATAL": logging.CRITICAL,
    **dict.fromkeys(("NONE", "SILENT"), logging.CRITICAL + 1),
}

_configured: dict[str, str] = {}


@dataclass(frozen=True)
class WebhookSettings:
    """The settings of inbound webhooks. Outside their table, each name starts with `webhooks_`."""

    listener_enabled: bool = True
    enable_dynamic_agent_handler: bool = True
    listen_address: str = "127.0.0.1"
    listen_port: int = 9292
    base_path: str = "/webhooks"
    dynamic_agent_route_pattern: str = f"/agents{_AGENT}/trigger"
    global_secret: str = ""
    global_validator: str = "hmac_sha256"

    def __post_init__(self) -> None:
        pattern, path = self.dynamic_agent_route_pattern, self.path("name")
        if not (pattern.startswith("/") and f"{pattern}/".count(f"{_AGENT}/") == 1):
            raise ConfigurationError(
                f"webhooks_dynamic_agent_route_pattern is a path with one {_AGENT}, not {pattern!r}"
            )
        if not _ROUTE.fullmatch(path) or path.startswith(_TAKEN_ROUTES):
            raise ConfigurationError(
                f"webhooks_base_path and the route's pattern give {path!r}; it must be a plain "
                f"path that starts with /, and not with {', '.join(_TAKEN_ROUTES)}"
            )
        if self.global_secret and not names_a_secret(self.global_secret):
            raise ConfigurationError(f"webhooks_global_secret: {SECRET_FORM}")

    def path(self, agent: str) -> str:
        route = self.dynamic_agent_route_pattern.replace(_AGENT, f"/{agent}")
        return self.base_path.rstrip("/") + route


@dataclass(frozen=True)
class Settings:
    """The settings in force. A field with `repr=False` is a secret."""

    project: Path | None
    """The nearest folder that has a `legate.toml`. It is found, and cannot be set."""
    webhooks: WebhookSettings
    home: Path
    database: Location = field(metadata={"setting": "database_url"})
    max_runs: int = 100
    max_backlog: int = 1000
    drain_seconds: int = 30
    rate_limit: int = 500
    lease_seconds: int = 10
    allowed_hosts: tuple[str, ...] = ()
    cors_origins: tuple[str, ...] = ()
    agui_show_tools: tuple[str, ...] = ()
    app_name: str = "legate"
    model: str | None = None
    """None if no model was chosen. See `default_model`."""
    env: str = "development"
    log_level: str = "warn"
    log_format: str = "text"
    public_url: str = "http://127.0.0.1:4567"
    allow_private_tool_urls: bool = False
    allow_private_auth_urls: bool = False
    allow_runtime_tool_load: bool = True
    """False by default where `env` is production."""
    worker: bool = True
    catch_up: bool = True
    master_key: str | None = field(default=None, repr=False)
    api_token: str | None = field(default=None, repr=False)

    @property
    def key_file(self) -> Path:
        return self.home / "master.key"

    @property
    def store_folder(self) -> Path:
        """The folder of the watermark, and of the files that a restore sets aside."""
        return self.database.resolve().parent if isinstance(self.database, Path) else self.home

    @property
    def default_model(self) -> str:
        return self.model or DEFAULT_MODEL

    def shown(self) -> dict[str, Any]:
        """Every setting but the secrets, by name."""
        own = {f.name: getattr(self, f.name) for f in _OWN.values() if f.repr}
        places = {"home": str(self.home), "database": str(self.database)}
        webhooks = {_WEBHOOKS + name: value for name, value in vars(self.webhooks).items()}
        return own | places | {"model": self.default_model} | webhooks


_OWN = {
    each.metadata.get("setting", each.name): each
    for each in fields(Settings)
    if each.name not in ("project", "webhooks")
}
_OF_WEBHOOKS = {_WEBHOOKS + each.name: each for each in fields(WebhookSettings)}
SETTINGS = _OWN | _OF_WEBHOOKS
"""The field of each setting, by the name that users give."""


def configure(
    *,
    home: str | os.PathLike[str] | None = None,
    database_url: str | None = None,
    master_key: str | None = None,
    app_name: str | None = None,
    model: str | None = None,
    api_token: str | None = None,
    env: str | None = None,
    log_level: str | None = None,
    log_format: str | None = None,
    public_url: str | None = None,
    allow_private_tool_urls: bool | None = None,
    allow_private_auth_urls: bool | None = None,
    allow_runtime_tool_load: bool | None = None,
    max_runs: int | None = None,
    max_backlog: int | None = None,
    drain_seconds: int | None = None,
    rate_limit: int | None = None,
    lease_seconds: int | None = None,
    worker: bool | None = None,
    catch_up: bool | None = None,
    allowed_hosts: list[str] | str | None = None,
    cors_origins: list[str] | str | None = None,
    agui_show_tools: list[str] | str | None = None,
    webhooks: dict[str, str | int | bool] | None = None,
) -> None:
    """Set, over the environment, the settings of agents that have not started yet.

    A setting that is left out keeps its value, and an empty string takes it back.
    """
    given = {name: _text(value) for name, value in locals().items() if value is not None}
    if given.pop("webhooks", None):
        given |= _webhook_table(webhooks)
    if not isinstance(model, str | None):
        raise ConfigurationError("model is a name here; give a model object to its Agent")
    _log_level(given.get("log_level") or "WARN")
    _configured.update(given)


def load_settings(**arguments: Any) -> Settings:
    """Read the settings. In a project, first export the variables of `.env` that are not set."""
    here = Path.cwd()
    project = next((p for p in (here, *here.parents) if (p / PROJECT_FILE).is_file()), None)
    layers = _layers(arguments, here, project)
    given = {name: value for layer in reversed(layers) for name, value in layer.items()}
    if level := given.get("log_level"):
        logging.getLogger("legate").setLevel(_log_level(level))
    logs.use_format(given.get("log_format", Settings.log_format))

    own = _parsed(_OWN, given)
    places = (layer.get("database_url") or _database_in(layer.get("home")) for layer in layers)
    own["database"] = next(filter(None, places), None) or _default_home(project) / "legate.db"
    if "home" not in own:
        is_file = isinstance(own["database"], Path)
        own["home"] = own["database"].parent if is_file else _default_home(project)
    if isolation.current() and own["database"] == _default_home(project) / "legate.db":
        own.pop("master_key", None)  # Tests share that store, whichever key each has set.
    own["env"] = own.get("env", Settings.env).lower()
    own["public_url"] = own.get("public_url", Settings.public_url).rstrip("/")
    own.setdefault("allow_runtime_tool_load", own["env"] != "production")
    return Settings(project, WebhookSettings(**_parsed(_OF_WEBHOOKS, given)), **own)


def with_dotenv_hint(error: ConfigurationError, settings: Settings) -> ConfigurationError:
    """Add to the error that a nearby `.env`, which was not read, sets a variable that it needs."""
    here, unset = Path.cwd(), [name for name in error.variables if not os.environ.get(name)]
    for file in (folder / ".env" for folder in (here, *here.parents[:2])):
        with suppress(ConfigurationError):
            for name in _read_dotenv(file) if unset and file.parent != settings.project else ():
                if name in unset:
                    return ConfigurationError(
                        f"{error}; {file} sets {name}, but is read only in a project: "
                        f"put an empty {PROJECT_FILE} beside it"
                    )
    return error


def _layers(arguments: dict[str, Any], here: Path, project: Path | None) -> list[dict[str, Any]]:
    """The values of each source of settings, strongest first."""
    dotenv = _read_dotenv(project / ".env") if project else {}
    if temporary := isolation.current():  # A test may go on in another folder, or start a child.
        dotenv = {name: value for name, value in dotenv.items() if name not in isolation.PLACES}
    # Users' tools and the providers' SDKs read their keys from the environment.
    os.environ.update({name: value for name, value in dotenv.items() if not os.environ.get(name)})
    environment = {name: os.environ.get(f"LEGATE_{name.upper()}") for name in SETTINGS}
    from_file = {n: v for n, v in environment.items() if v == dotenv.get(f"LEGATE_{n.upper()}")}
    toml = _read_toml(project / PROJECT_FILE) if project else {}
    if temporary:
        for name in ("home", "database_url"):
            environment[name] = _named_by_test(f"LEGATE_{name.upper()}", here, temporary.start)
            from_file.pop(name, None)
            toml.pop(name, None)
    return [
        _anchored(arguments, here),
        _anchored(_configured, here),
        _anchored({n: v for n, v in environment.items() if n not in from_file}, here),
        _anchored(from_file, project or here),
        _anchored(toml, project or here),
    ]


def _named_by_test(variable: str, *folders: Path) -> str | None:
    """A variable's value, unless it is from before the test run, or from a nearby `.env`."""
    value, nearby = isolation.named(variable), {p for f in folders for p in (f, *f.parents)}
    for folder in nearby if value else ():  # The program may have loaded one itself.
        with suppress(ConfigurationError):
            if _read_dotenv(folder / ".env").get(variable) == value:
                return None
    return value


def _anchored(layer: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A layer's non-empty values as text, with its paths resolved from `folder`."""
    texts = ((name, "" if value is None else str(value).strip()) for name, value in layer.items())
    values: dict[str, Any] = {name: text for name, text in texts if text}
    if "home" in values:
        values["home"] = folder / Path(values["home"]).expanduser()
    if "database_url" in values:
        values["database_url"] = location_of(values["database_url"], folder)
    return values


def _text(value: object) -> str:
    return " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _database_in(home: Path | None) -> Path | None:
    return home and home / "legate.db"


def _default_home(project: Path | None) -> Path:
    if temporary := isolation.current():
        return temporary.home
    if project:
        return project / ".legate"
    import platformdirs

    return platformdirs.user_data_path("legate")


def _parsed(declared: Mapping[str, Field[Any]], given: dict[str, Any]) -> dict[str, Any]:
    """The values that were given for these settings, by field name."""
    return {
        each.name: _parse(name, each.type, given[name])
        for name, each in declared.items()
        if name in given
    }


def _parse(name: str, kind: object, text: str) -> object:
    if kind is int:
        if not re.fullmatch(r"[1-9][0-9]{0,8}", text):
            raise ConfigurationError(f"{name} is a whole number from 1, not {text!r}")
        return int(text)
    if kind is bool:
        if text.lower() not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
            raise ConfigurationError(f"{name} is true or false, not {text!r}")
        return text.lower() in ("1", "true", "yes", "on")
    return tuple(text.replace(",", " ").split()) if kind == tuple[str, ...] else text


def _webhook_table(table: object, where: str = "") -> dict[str, str]:
    """Flatten `[webhooks]` of `legate.toml`, or the argument `webhooks` of `configure`."""
    if not isinstance(table, Mapping):
        raise ConfigurationError(f"{where}webhooks is a table of settings, such as base_path")
    known = [each.name for each in _OF_WEBHOOKS.values()]
    for name in table:
        if name not in known:
            raise ConfigurationError(where + unknown("setting of webhooks", name, known))
    return {_WEBHOOKS + name: str(value) for name, value in table.items() if value is not None}


def _log_level(name: str) -> int:
    if name.upper() not in _LOG_LEVELS:
        raise ConfigurationError(unknown("log level", name, map(str.lower, _LOG_LEVELS)))
    return int(_LOG_LEVELS[name.upper()])


def _read_dotenv(file: Path) -> dict[str, str]:
    if not file.is_file():
        return {}
    import dotenv

    try:
        with file.open(encoding="utf-8-sig") as stream:
            return {k: v for k, v in dotenv.dotenv_values(stream=stream).items() if v}
    except (OSError, UnicodeError) as error:
        raise ConfigurationError(f"{file} cannot be read as UTF-8 text: {error}") from None


def _read_toml(file: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(text := file.read_text("utf-8-sig"))
    except tomllib.TOMLDecodeError as error:
        raise ConfigurationError(
            f"{file} cannot be read as TOML: {error}{odd_spaces(text)}"
        ) from None
    except (OSError, ValueError) as error:
        raise ConfigurationError(f"{file} cannot be read as TOML in UTF-8: {error}") from None
    values.update(_webhook_table(values.pop("webhooks", {}), f"{file}: "))
    for name, value in values.items():
        if not (declared := SETTINGS.get(name)):
            raise ConfigurationError(f"{file}: {unknown('setting', name, SETTINGS)}")
        if not declared.repr:
            raise ConfigurationError(f"{file}: {name} is a secret; set LEGATE_{name.upper()}")
        if declared.type in (int, bool):
            values[name] = str(value)
        elif declared.type == tuple[str, ...] and isinstance(value, list):
            values[name] = _text(value)
        elif not isinstance(value, str):
            raise ConfigurationError(f"{file}: {name} must be text in quotes")
        elif name == "database_url" and re.match(r"postgres.*(//[^/@]*:[^/]*@|password=)", value):
            raise ConfigurationError(f"{file}: its URL has a password; set LEGATE_DATABASE_URL")
    return values
