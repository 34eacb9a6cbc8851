"""Finding the passwords in URLs and connection strings by their form, in linear time."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

MASK = "[secret]"

Span = tuple[int, int]

# Each pattern stops at the next `://`, so that no text is scanned twice. A quote before
# punctuation ends a string of JSON or code, and so a URL.
_IN_PASSWORD = r"""(?:(?!:\\?/\\?/|["'][,:>)\]}])[^\s@])"""
# As in CORP\ann. After a name with dots, `\n` is more likely an escape that follows a host.
_DOMAIN = r"[\w-]++\\{1,2}+|[\w.-]++\\{1,2}+(?![nrt])"
_USERINFO = re.compile(
    rf":\\?/\\?/(?P<user>(?:{_DOMAIN})?[^\s:/\\?#\"'\[\]]*+):"
    rf"(?P<password>{_IN_PASSWORD}*+(?:@[^\s@/\"',;<>=]*+(?=@))*+)@(?!sha\d+:)"
)
_ENCODED_USERINFO = re.compile(
    r"%3A%2F%2F(?:(?!%3A|%2F)[\w%.~-])*+%3A(?P<password>(?:(?!%40|%2F)[\w%.~!*'()-])++)%40",
    re.IGNORECASE,
)
_CUT_USERINFO = re.compile(rf"://[^\s:/?#\"'\[\]]*+:(?P<password>{_IN_PASSWORD}++)\Z")
_HOST_IN_LIST = re.compile(r"[\w.-]++[,;|<>)]")
_ORACLE_LOGIN = re.compile(r"jdbc:oracle:\w++:[^\s:/@]++/(?P<password>[^\s@]{1,256}+)@")
_GO_ADDRESS = re.compile(r"@(?:tcp[46]?|unix)\(")
_BEFORE_GO_LOGIN = re.compile(r"""\s|:\\?/\\?/|["'][,:>)\]}]""")
_VARIABLE = r"\$?\{+[\w.:\[\]'-]*\}+|<[\w -]+>|\$[A-Z_]+|\$\(\w+\)|%(?:\(\w+\))?[sdv]|%[A-Z_]{3,}%"
_AFTER_PORT = r"[/\\,;|&\"'<>)\]]|[?#](?:[^@=/]*+[=/]|@?\Z)|\Z"
_PORT = re.compile(rf"(?:\d{{1,5}}|port|PORT|{_VARIABLE})(?:{_AFTER_PORT})")
# ODBC puts a password in braces, where a template has a name such as {0} or {db_password2}.
_ODBC_VALUE = r"\{(?!\w*(?i:pass|pw|secret))(?=\w*\d)(?=\w*[A-Za-z])\w+\}\Z"
_PLACEHOLDER = re.compile(
    rf"(?!{_ODBC_VALUE})(?:{_VARIABLE})|"
    r"\[[\w-]+\]|[*.…?]*|[xX]{3,}|(?:[A-Z]+_)*PASS(?:WORD)?|\$\d|:\w+"
)

_PASSWORD_KEY = re.compile(r"=(?:(?<=password=)|(?<=passwd=)|(?<=pwd=))", re.IGNORECASE)
_BEFORE_KEY = re.compile(
    r"(?:(?P<query>[?&]|&amp;|\\u0026)|\A|[;:\s\"'])"
    r"(?:ssl|keystore|truststore)?(?P<key>password|passwd|pwd)=\Z",
    re.IGNORECASE,
)
_KEY_CHARS = 25
_QUERY_VALUE = re.compile(r"(?:(?!\\u0026)[^\s&\"'<>])*+")
_FLAGS = ("true", "false", "null", "none")
_URL_END = re.compile(r"[\s\"'<>]")
_USER_KEY = re.compile(r"(?:user(?:_?name|_?id)?|usr|uid|login|email|account)=", re.IGNORECASE)
_QUOTED = r"(?!.\s)(?:'(?:[^'\\\n]|\\.){0,256}+'|\"[^\"\n]{0,256}+\")(?!\w)"
_IN_BRACES = r"\{(?:[^}\n]|\}\}){0,256}+\}(?!\w)"
_TO_SEMICOLON = r"[^\s;\"'=][^\n;\"=]{0,256}+(?=;)"
_TO_SPACE = r"(?:(?![\"'](?!\w))[^\s;])*+"
_DSN_VALUE = re.compile(f"(?P<quoted>{_QUOTED})|{_IN_BRACES}|{_TO_SEMICOLON}|{_TO_SPACE}")
_OTHER_DSN_KEY = re.compile(
    r"\b(?:host|hostaddr|dbname|server|data source|database(?:name)?|dsn|driver|uid|user id)="
    r"[^\s;]*+(?<!,)|\bjdbc:\w|;user(?:name)?=",
    re.IGNORECASE,
)
_DSN_CHARS = 200
_ORDINARY_WORDS = ("password", "postgres", "changeme")


def mask_passwords(text: str) -> str:
    """Replace the password of each URL and connection string in a text."""
    if "@" not in text and "=" not in text and "%40" not in text:
        return text
    pieces, done = [], 0
    for start, end in sorted(_spans(text)):
        if start >= done:
            pieces += [text[done:start], MASK]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def passwords_in(value: str) -> list[str]:
    """The passwords of a connection string, as written and decoded, to be masked anywhere.

    A password such as `postgres`, or the user's name, is left out: it is in ordinary text too.
    """
    written = [value[start:end] for start, end in _spans(value)]
    return [
        form
        for password in written
        if password.lower() not in _ORDINARY_WORDS and password not in mask_passwords(value)
        for form in dict.fromkeys([password, unquote(password)])
    ]


def without_cut_password(text: str) -> str:
    """Drop the end of a text that was cut, if it may be the start of a URL's password."""
    found = _CUT_USERINFO.search(text)
    return text[: found.start("password")] if found and not _PORT.match(found["password"]) else text


def _spans(text: str) -> Iterator[Span]:
    for start, end in (*_in_urls(text), *_in_logins(text), *_in_parameters(text)):
        if not _PLACEHOLDER.fullmatch(text, start, end):
            yield start, end


def _in_urls(text: str) -> Iterator[Span]:
    for found in _USERINFO.finditer(text):
        user, password = found["user"], found["password"]
        # As in ssh://git@host:org/repo@v1 and file://C:/Users/ann@corp.
        is_path = ("@" in user and "/" in password) or (len(user) == 1 and password[:1] in "/\\")
        is_port = user and _PORT.match(f"{password}@")
        # As in https://acme.com,Contact:ann@acme.com.
        is_list = text.endswith(("http", "https"), 0, found.start()) and _HOST_IN_LIST.match(user)
        if not (is_path or is_port or is_list):
            yield found.span("password")
    if "%40" in text:
        yield from (found.span("password") for found in _ENCODED_USERINFO.finditer(text))


def _in_logins(text: str) -> Iterator[Span]:
    """The passwords in Oracle's `scott/password@host` and Go's `ann:password@tcp(host)`."""
    yield from (found.span("password") for found in _ORACLE_LOGIN.finditer(text))
    done = 0
    for address in _GO_ADDRESS.finditer(text):
        end = address.start()
        login = _BEFORE_GO_LOGIN.split(text[max(end - _DSN_CHARS, done) : end])[-1]
        yield end - len(login.partition(":")[2]), end
        done = address.end()


def _in_parameters(text: str) -> Iterator[Span]:
    """The values of `password=` in a query, or on a line with another key of a DSN."""
    end = 0
    for key in _PASSWORD_KEY.finditer(text):
        start = key.end()
        before = _BEFORE_KEY.search(text, max(start - _KEY_CHARS, 0), start)
        if start < end or not before:
            continue
        in_query = before["query"]
        if in_query and before["key"] == "pwd" and _is_in_invitation(text, start):
            continue
        if in_query or _is_in_dsn(text, start):
            value = (_QUERY_VALUE if in_query else _DSN_VALUE).match(text, start)
            assert value
            end = value.end()
            if value.lastgroup == "quoted":
                yield start + 1, end - 1
            # With a comma, it is a keyword argument in source code.
            elif not (value[0].endswith(",") or value[0].lower() in _FLAGS):
                yield start, end


def _is_in_invitation(text: str, at: int) -> bool:
    """True in an HTTPS link that names no user. Its passcode is meant to be passed on."""
    before = _URL_END.split(text[max(at - _DSN_CHARS, 0) : at])[-1]
    after = _URL_END.split(text[at : at + _DSN_CHARS], maxsplit=1)[0]
    is_link = "https:" in before and "jdbc:" not in before
    return is_link and not _USER_KEY.search(before + after)


def _is_in_dsn(text: str, at: int) -> bool:
    before = text[max(at - _DSN_CHARS, 0) : at].rpartition("\n")[2]
    after = text[at : at + _DSN_CHARS].partition("\n")[0]
    return bool(_OTHER_DSN_KEY.search(before + after))
