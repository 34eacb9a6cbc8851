"""Settings, from arguments, the environment, `.env` and `legate.toml`, in that order."""

import logging
import os
import re
import tomllib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from legate.application import logs
from legate.application.webhook_settings import WEBHOOK_SETTINGS, WebhookSettings, flattened
from legate.domain.errors import ConfigurationError
from legate.domain.names import unknown
from legate.domain.text import odd_spaces
from legate.models.registry import DEFAULT_MODEL
from legate.store.locations import Location, location_of

PROJECT_FILE = "legate.toml"
_SECRETS = ("master_key", "api_token")
_SWITCHES = {
    "allow_private_tool_urls": False,
    "allow_private_auth_urls": False,
    "allow_runtime_tool_load": True,
    "worker": True,
}
_NUMBERS = {
    "max_runs": 100,
    "max_backlog": 1000,
    "drain_seconds": 30,
    "rate_limit": 500,
    "lease_seconds": 10,
}
_LISTS = ("allowed_hosts", "cors_origins")
_NAMES = (
    *_NUMBERS,
    *_LISTS,
    "home",
    "database_url",
    "app_name",
    "model",
    "env",
    "log_level",
    "log_format",
    "public_url",
    *_SWITCHES,
    *_SECRETS,
    *WEBHOOK_SETTINGS,
)
_LOG_LEVELS = {
    **{name: getattr(logging, name) for name in ("DEBUG", "INFO", "WARN", "WARNING", "ERROR")},
    "FATAL": logging.CRITICAL,
    **dict.fromkeys(("NONE", "SILENT"), logging.CRITICAL + 1),
}

_configured: dict[str, str] = {}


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
    allowed_hosts: list[str] | str | None = None,
    cors_origins: list[str] | str | None = None,
    webhooks: dict[str, str | int | bool] | None = None,
) -> None:
    """Set, over the environment, the settings of agents that have not started yet.

    A setting that is left out keeps its value, and an empty string takes it back.
    """
    given = {name: _text(value) for name, value in locals().items() if value is not None}
    if given.pop("webhooks", None):
        given |= flattened(webhooks)
    if not isinstance(model, str | None):
        raise ConfigurationError("model is a name here; give a model object to its Agent")
    _log_level(given.get("log_level") or "WARN")
    _configured.update(given)


@dataclass(frozen=True)
class Settings:
    """`model` is None where none was chosen."""

    project: Path | None
    database: Location
    key_file: Path
    app_name: str
    model: str | None
    env: str
    max_runs: int
    max_backlog: int
    drain_seconds: int
    rate_limit: int
    lease_seconds: int
    worker: bool
    allowed_hosts: tuple[str, ...]
    cors_origins: tuple[str, ...]
    public_url: str
    allow_private_tool_urls: bool
    allow_private_auth_urls: bool
    allow_runtime_tool_load: bool
    webhooks: WebhookSettings
    master_key: str | None = field(repr=False)
    api_token: str | None = field(repr=False)

    @property
    def default_model(self) -> str:
        return self.model or DEFAULT_MODEL

    def shown(self) -> dict[str, Any]:
        hooks = {f"webhooks_{name}": value for name, value in vars(self.webhooks).items()}
        every = vars(self) | hooks | {"model": self.default_model}
        places = {"home": str(self.key_file.parent), "database": str(self.database)}

        return places | {name: every[name] for name in _NAMES if name in every.keys() - _SECRETS}


def load_settings(**arguments: Any) -> Settings:
    """Read the settings. In a project, `.env` fills the gaps of the process's environment."""
    here = Path.cwd()
    project = next((p for p in (here, *here.parents) if (p / PROJECT_FILE).is_file()), None)
    dotenv = _read_dotenv(project / ".env") if project else {}
    for name, value in dotenv.items():
        os.environ[name] = os.environ.get(name) or value
    environment = {name: os.environ.get(f"LEGATE_{name.upper()}") for name in _NAMES}
    from_file = {n: v for n, v in environment.items() if v == dotenv.get(f"LEGATE_{n.upper()}")}
    layers = [
        _anchored(arguments, here),
        _anchored(_configured, here),
        _anchored({n: v for n, v in environment.items() if n not in from_file}, here),
        _anchored(from_file, project or here),
        _anchored(_read_toml(project / PROJECT_FILE), project) if project else {},
    ]
    values = {name: value for layer in reversed(layers) for name, value in layer.items()}
    if level := values.get("log_level"):
        logging.getLogger("legate").setLevel(_log_level(level))
    logs.use_format(values.get("log_format", "text"))
    places = (layer.get("database_url") or _database_in(layer.get("home")) for layer in layers)
    database = next(filter(None, places), None) or _default_home(project) / "legate.db"
    beside = database.parent if isinstance(database, Path) else _default_home(project)
    env = values.get("env", "development").lower()
    switches = _SWITCHES | {"allow_runtime_tool_load": env != "production"}
    typed: dict[str, Any] = {
        **{name: _switch(name, values.get(name, str(on))) for name, on in switches.items()},
        **{name: _number(name, values.get(name, str(n))) for name, n in _NUMBERS.items()},
        **{name: tuple(values.get(name, "").replace(",", " ").split()) for name in _LISTS},
    }
    return Settings(
        project=project,
        database=database,
        key_file=values.get("home", beside) / "master.key",
        app_name=values.get("app_name", "legate"),
        model=values.get("model"),
        env=env,
        public_url=values.get("public_url", "http://127.0.0.1:4567").rstrip("/"),
        **typed,
        webhooks=_webhooks(values),
        master_key=values.get("master_key"),
        api_token=values.get("api_token"),
    )


def with_dotenv_hint(error: ConfigurationError, settings: Settings) -> ConfigurationError:
    """Say so if the error names a variable that an unread `.env` nearby sets."""
    here = Path.cwd()
    for file in (folder / ".env" for folder in (here, *here.parents[:2])):
        with suppress(ConfigurationError):
            for name in _read_dotenv(file) if file.parent != settings.project else ():
                if "_" in name and name in str(error) and not os.environ.get(name):
                    return ConfigurationError(
                        f"{error}; {file} sets {name}, but is read only in a project: "
                        f"put an empty {PROJECT_FILE} beside it"
                    )
    return error


def _anchored(layer: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A layer's values as text, but for its home and its URL, which are made absolute."""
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
    if project:
        return project / ".legate"
    import platformdirs

    return platformdirs.user_data_path("legate")


def _webhooks(values: dict[str, str]) -> WebhookSettings:
    typed: dict[str, Any] = {}
    for name in WEBHOOK_SETTINGS.keys() & values.keys():
        read = {bool: _switch, int: _number}.get(type(WEBHOOK_SETTINGS[name]))
        typed[name.removeprefix("webhooks_")] = read(name, values[name]) if read else values[name]
    return WebhookSettings(**typed)


def _number(name: str, word: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,8}", word):
        raise ConfigurationError(f"{name} is a whole number from 1, not {word!r}")
    return int(word)


def _switch(name: str, word: str) -> bool:
    if word.lower() not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ConfigurationError(f"{name} is true or false, not {word!r}")
    return word.lower() in ("1", "true", "yes", "on")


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
    values.update(flattened(values.pop("webhooks", {}), f"{file}: "))
    for name, value in values.items():
        if name in _SECRETS:
            raise ConfigurationError(f"{file}: {name} is a secret; set LEGATE_{name.upper()}")
        if name not in _NAMES:
            raise ConfigurationError(f"{file}: {unknown('setting', name, _NAMES)}")
        if name in _LISTS and isinstance(value, list):
            values[name] = _text(value)
        elif name in _SWITCHES or name in _NUMBERS:
            values[name] = str(value)
        elif not isinstance(value, str):
            raise ConfigurationError(f"{file}: {name} must be text in quotes")
        elif name == "database_url" and re.match(r"postgres.*(//[^/@]*:[^/]*@|password=)", value):
            raise ConfigurationError(f"{file}: its URL has a password; set LEGATE_DATABASE_URL")
    return values
