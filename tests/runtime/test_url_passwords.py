import logging

import pytest

from legate.application.credentials.tool_access import CallAccess
from legate.auth.url_passwords import mask_passwords, passwords_in
from legate.runtime.masking import MaskedStream, Masker, holds_mask

FORMS = [
    "could not connect to postgresql://shop:{}@db.example:5432/shop, giving up",
    "postgresql+psycopg://shop:{}@[::1]/shop",
    "redis://:{}@cache",
    "smtp://ann@example.com:{}@mail.example",
    "https://ann:{}@example.com/users/@bob?cc=eve@example.com",
    '{{"url":"amqp://ann:{}@mq","owner":"bob@example.com"}}',
    r'"mysql:\/\/ann:{}@db\/shop"',
    r"http://CORP\nancy:{}@proxy:8080",
    r"'smb://corp.example\\ann:{}@files/share'",
    "smb://corp.example;ann:{}@files/share",
    "open ann:{}@tcp(db:3306)/shop failed",
    '{{"at":"09:00","dsn":"ann:{}@unix(/run/db)/shop"}}',
    "mongodb://ann:{}@one:27017,two:27017/shop",
]
ODD = ["x", "1234", "p%40ss%2Fw", "p@ss", "P@ss@1!", "a/b+c==", "a:b#c?d", "it's", "$e<r>t", "pä"]


@pytest.mark.parametrize("password", ODD)
@pytest.mark.parametrize("form", FORMS)
def test_the_password_of_a_url_is_masked_and_nothing_else(form, password):
    if "ann@example.com" in form and "/" in password:
        password = password.replace("/", "%2F")
    masked = form.format("[secret]")
    assert mask_passwords(form.format(password)) == masked == mask_passwords(masked)


@pytest.mark.parametrize(
    ("form", "password"),
    [
        ("next=postgresql%3A%2F%2Fann%3A{}%40db%2Fshop", "p%2540ss"),
        ("jdbc:mysql://db/shop?user=ann&password={}&ssl=true", "hunter2"),
        ("postgresql:///shop?sslpassword={}", "hunter2"),
        ("host=db user=ann password={} dbname=shop", "hunter2"),
        ("password={} host=db", "a=b"),
        ("Error('host=db password={}')", "hunter2"),
        ("dbname=shop password='{}' user=ann", r"two \' words"),
        ("Server=db,1433;User Id=ann;Password={};Encrypt=yes", "two words"),
        ("DRIVER={{SQL}};UID=ann;PWD={}", "{a;b}"),
        ("DRIVER={{SQL}};UID=ann;PWD={}", "{Tr0ub4dor_3}"),
        ("jdbc:sqlserver://db;database=shop;password={}", "hunter2"),
        ("jdbc:sqlserver://db:1433;databaseName=shop;user=sa;password={};encrypt=true", "p@ss"),
        ("jdbc:sqlserver://db;trustStorePassword={}", "hunter2"),
        ("sqlserver://db;user=sa;password={}", "hunter2"),
        ("jdbc:db2://db:50000/shop:user=ann;password={};", "hunter2"),
        ("jdbc:db2://db:50000/shop:password={};user=ann;", "hunter2"),
        ("jdbc:oracle:thin:scott/{}@db:1521:shop", "hunter2"),
        ("postgres://ann:{}@db/shop", "2024#hunter2"),
        ("postgres://ann:{}@db/shop", "2024?hunter2"),
        ("https://example.com/?a=1&amp;password={}&amp;b=2", "hunter2"),
        (r"https://example.com/?a=1\u0026password={}\u0026b=2", "hunter2"),
        ("https://example.com/in?pwd={}&user=ann", "hunter2"),
        ("see https://example.com or mysql://db/shop?pwd={}", "hunter2"),
    ],
)
def test_the_password_of_a_query_or_a_connection_string_is_masked(form, password):
    masked = form.format("[secret]")
    assert mask_passwords(form.format(password)) == masked == mask_passwords(masked)


@pytest.mark.parametrize(
    "text",
    [
        "write to mailto:ann@example.com, or see https://example.com:8443 (ann@example.com)",
        "git@example.com:org/repo.git",
        "git+ssh://git@example.com:org/repo.git@v1",
        "ssh://git@example.com:22/repo@main",
        "https://ann@example.com/a:b@c",
        "http://localhost:5173/@vite/client",
        "http://localhost:${PORT}/@vite/client",
        "http://[::1]:80/@ann",
        "https://example.com:443?to=ann@example.com",
        "http://example.com:80,ann@example.com",
        '{"url":"http://db:main","owner":"ann@example.com"}',
        "docker://ubuntu:22.04@sha256:abcdef",
        "file://C:/Users/ann@corp/notes",
        "postgresql://ann:@db",
        "Join https://zoom.us/j/123456?pwd=abcDEF123.1 as user=ann",
        "https://example.com/login?next=/a&password=true",
        "Acme,https://acme.com,Contact:ann@acme.com",
        "https://acme.com;mailto:ann@acme.com",
        "[site](https://acme.com):ann@acme.com",
        r'"https://acme.com\nContact:ann@acme.com"',
        "http://localhost:3000#/users/ann@acme.com",
        "jdbc:oracle:thin:@//db:1521/shop,ann@acme.com",
        'Sprintf("%s:%v@tcp(%s)/shop", user, password, host)',
        "root@tcp(db:3306)/shop",
        *(
            f"postgresql://ann:{placeholder}@db/shop?password={placeholder}"
            for placeholder in ("${PASSWORD}", "$PW", "<password>", "{pw}", "%s", "***", "PASSWORD")
        ),
        "connect(host=host, password=password)",
        "connect(password=given, host=host)",
        "    password=settings.password,",
        'dsn = "host=db password=" + password + " dbname=shop"',
        "set password=new in the form",
        "HOST=db\nPWD=/home/ann",
        "UPDATE logins SET password=? WHERE host=?",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert mask_passwords(text) == text


@pytest.mark.slow
@pytest.mark.parametrize(
    "piece",
    [
        "a://b:",
        "://",
        "@",
        "a",
        "%3A%2F%2Fa%3A",
        "%3A",
        "?password=",
        "host=a pwd='",
        ";pwd={",
        "A_",
        "a:@tcp(",
        "jdbc:oracle:a:b/",
        "://a.b\\",
        "https:?pwd=",
    ],
)
def test_a_large_text_of_near_misses_is_searched_to_its_end(piece):
    """Quadratic work on a million characters would outlast the suite's time limit."""
    text = f"%40 a://b:{piece * (10**6 // len(piece))}\nredis://:hunter2@cache"
    assert mask_passwords(text).endswith("\nredis://:[secret]@cache")


def test_a_known_url_s_password_is_masked_alone_and_across_pieces_of_a_stream():
    mask, pieces = Masker(["postgresql://ann:hunter%2F2000@db/shop"]), []
    stream = MaskedStream(mask, pieces.append)
    for character in "try hunter/2000 or hunter%2F2000.":
        stream.write(character)
    stream.flush()
    assert "".join(pieces) == "try [secret] or [secret]."


@pytest.mark.parametrize("login", ["ann:password", "ann:postgres", "warehouse:warehouse"])
def test_a_password_that_is_an_ordinary_word_is_not_looked_for_alone(login):
    assert passwords_in(f"mysql://{login}@db") == []


def test_a_log_line_has_no_url_s_password(app, caplog):
    logging.getLogger("legate").error("lost %s", "redis://:hunter2@cache")
    assert caplog.messages == ["lost redis://:[secret]@cache"]


def test_a_text_that_is_cut_within_a_password_loses_that_end(app):
    access = CallAccess(app._ctx, Masker([]), None, "a")
    assert access.masked("a://b:c@d redis://ann:hunt", cut=True) == "a://b:[secret]@d redis://ann:"
    assert access.masked("http://db:80/pa", cut=True) == "http://db:80/pa"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("a://b:[secret]@c", True),
        ({"rows": [1, None, {"url": "a%3A%5Bsecret%5d"}]}, True),
        ({"[secret]": 1}, True),
        ({"secret": ["a secret", "[secrets]", 1.5, True]}, False),
    ],
)
def test_a_mask_is_found_anywhere_in_a_value(value, expected):
    assert holds_mask(value) is expected
