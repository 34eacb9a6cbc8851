"""Objects in S3: conditional writes, and what an object has besides its content."""

from datetime import UTC, datetime

import pytest
from botocore.client import BaseClient

from legate import ConfigurationError, ConflictError
from legate.plans.sandboxes.s3 import Bucket
from tests.plans import worlds
from tests.plans.conftest import on
from tests.plans.kit import command, executed, write

pytestmark = [on(worlds.Bucket), pytest.mark.slow]

HEADERS = {
    "CacheControl": "max-age=60",
    "ContentDisposition": "inline",
    "ContentLanguage": "fr",
    "ContentType": "text/x-page",
    "Expires": datetime(2099, 1, 2, tzinfo=UTC),
    "Metadata": {"by": "ann"},
    "StorageClass": "REDUCED_REDUNDANCY",
}
EVERYONE = "http://acs.amazonaws.com/groups/global/AllUsers"
CHANGES = {
    "edit": ("echo more >> page", "page"),
    "move": ("mv page moved.html", "moved.html"),
    "delete": ("rm page", None),
}


@pytest.fixture
def intercept(world, monkeypatch):
    """Sets a function that gets each of Legate's requests, and a way to send it on."""
    send = BaseClient._make_api_call

    def install(hook):
        def request(client, operation, arguments):
            def send_on():
                return send(client, operation, arguments)

            return send_on() if client is world.client else hook(operation, arguments, send_on)

        monkeypatch.setattr(BaseClient, "_make_api_call", request)

    return install


def at(world, name):
    return {"Bucket": world.bucket, "Key": f"site/{name}"}


def properties(world, name):
    head = world.client.head_object(**at(world, name))
    tags = world.client.get_object_tagging(**at(world, name))["TagSet"]
    return {key: head.get(key) for key in HEADERS}, {tag["Key"]: tag["Value"] for tag in tags}


def denied(world, operation):
    return world.client.exceptions.ClientError({"Error": {"Code": "AccessDenied"}}, operation)


@pytest.mark.parametrize("name", ["calc.py", "docs/add.md"])
def test_an_object_written_during_apply_is_kept_and_the_rest_undone(app, world, intercept, name):
    plan, before = executed(app, world.script), world.state()

    def race(operation, arguments, send):
        if operation == "PutObject" and arguments["Key"] == f"site/{name}":
            world.put(name, "theirs")
        return send()

    intercept(race)
    with pytest.raises(ConflictError, match=f"conflict with it in {name};.*the apply was undone"):
        app.plans.apply(plan.id)
    assert world.state() == before | {f"site/{name}": (b"theirs", "text/x-own", {"by": "hand"})}


def test_an_object_written_during_rollback_is_kept(app, world, intercept):
    plan = app.plans.apply(executed(app, world.script).id)

    def race(operation, arguments, send):
        operation == "PutObject" and world.put("calc.py", "theirs")
        return send()

    intercept(race)
    with pytest.raises(ConflictError, match=r"stopped partway: .*later edits in it: calc\.py"):
        app.plans.rollback(plan.id)
    assert world.state()["site/calc.py"][0] == b"theirs"


def test_a_delete_has_a_condition_and_a_last_look_for_stores_that_ignore_it(
    app, world, intercept, confined
):
    plan, conditions = executed(app, {"Delete": [command("rm calc.py old/notes.txt")]}), []
    etag = world.client.head_object(**at(world, "calc.py"))["ETag"]

    def race(operation, arguments, send):
        if operation == "DeleteObject":
            conditions.append(arguments["IfMatch"])
        if operation == "GetObjectAcl" and conditions:
            world.put("old/notes.txt", "theirs")
        return send()

    intercept(race)
    with pytest.raises(ConflictError, match=r"old/notes\.txt;.*the apply was undone"):
        app.plans.apply(plan.id)
    assert conditions == [etag]
    assert world.state()["site/old/notes.txt"][0] == b"theirs"
    assert world.state()["site/calc.py"][0] == worlds.BROKEN.encode()


def test_apply_and_rollback_ask_only_about_the_changed_keys(app, world, intercept):
    plan, asked = executed(app, world.script), set()
    intercept(lambda _, given, send: asked.add(given.get("Key") or given["Prefix"]) or send())
    app.plans.rollback(app.plans.apply(plan.id).id)
    assert asked == {"site/calc.py", "site/docs", "site/docs/add.md", "site/docs/add.md/"}


@pytest.mark.parametrize("change", CHANGES)
def test_an_object_keeps_its_tags_acl_and_headers(app, world, intercept, confined, change):
    """MinIO stores no ACL and no redirect, so the test keeps those two as Amazon would."""
    (line, name), tags = CHANGES[change], {"a b": "c+d", "team": "web"}
    world.client.put_object(**at(world, "page"), Tagging="a%20b=c%2Bd&team=web", **HEADERS)
    public = {"GrantRead": f'uri="{EVERYONE}"', "WebsiteRedirectLocation": "/new"}
    stored = {"site/page": public}

    def amazon(operation, arguments, send):
        answer, kept = send(), stored.get(arguments.get("Key"), {})
        if operation in ("PutObject", "DeleteObject"):
            stored[arguments["Key"]] = {key: arguments[key] for key in public if key in arguments}
        if operation == "HeadObject":
            answer["WebsiteRedirectLocation"] = kept.get("WebsiteRedirectLocation")
        if operation == "GetObjectAcl" and "GrantRead" in kept:
            answer["Grants"].append({"Grantee": {"URI": EVERYONE}, "Permission": "READ"})
        return answer

    intercept(amazon)
    plan = app.plans.apply(executed(app, {"Change": [command(line)]}).id)
    assert not name or (properties(world, name), stored[f"site/{name}"]) == (
        (HEADERS, tags),
        public,
    )
    note = "# moved.html gets the tags, ACL and headers of page\n"
    assert (note in app.plans.diff(plan.id)) == (change == "move")
    app.plans.rollback(plan.id)
    assert (properties(world, "page"), stored["site/page"]) == ((HEADERS, tags), public)


@pytest.mark.parametrize(
    ("line", "name"),
    [("mv page calc.py", "calc.py"), ("mv page page.old; echo new > page", "page.old")],
)
def test_content_keeps_its_properties_though_its_old_or_new_key_stays(
    app, world, confined, line, name
):
    world.client.put_object(**at(world, "page"), Body=b"page", Tagging="team=web", **HEADERS)
    before = world.state(), properties(world, "page"), properties(world, "calc.py")
    plan = app.plans.apply(executed(app, {"Move": [command(line)]}).id)
    assert f"# {name} gets the tags, ACL and headers of page\n" in app.plans.diff(plan.id)
    assert properties(world, name) == (HEADERS, {"team": "web"})
    app.plans.rollback(plan.id)
    assert (world.state(), properties(world, "page"), properties(world, "calc.py")) == before


def test_an_undo_says_what_a_final_part_has_lost(app, world, intercept):
    def restricted(operation, arguments, send):
        if operation == "GetObjectAcl":
            raise denied(world, operation)
        if operation == "PutObject":
            world.put("docs/add.md", "theirs")
        return send()

    intercept(restricted)
    plan = executed(app, world.script)
    with pytest.raises(ConflictError, match=r"not wholly undone in it: calc\.py loses its ACL"):
        app.plans.apply(plan.id, ticked=[1])
    assert not world.is_mended()


def test_the_diff_says_that_a_moved_and_edited_object_is_a_new_one(app, world, confined):
    plan = executed(app, {"Move": [command("mv calc.py sum.py; echo >> sum.py")]})
    assert "# sum.py gets no deleted object's tags, ACL or headers\n" in app.plans.diff(plan.id)


def test_a_move_that_could_be_of_either_of_two_objects_is_refused(app, world, confined):
    for name in "ab":
        world.client.put_object(**at(world, name), Body=b"same", Tagging=f"name={name}")
    plan = executed(app, {"Move": [command("mv a c; mv b d")]})
    with pytest.raises(ConflictError, match="c may be a move of any of a, b"):
        app.plans.apply(plan.id)


def test_an_acl_that_cannot_be_read_is_final(app, world, intercept):
    def restricted(operation, arguments, send):
        if operation == "GetObjectAcl":
            raise denied(world, operation)
        return send()

    plan = executed(app, world.script)
    intercept(restricted)
    with pytest.raises(ConflictError, match=r"calc\.py loses its ACL.*the review did not say so"):
        app.plans.apply(plan.id)
    app.plans.rebase(plan.id)
    with pytest.raises(ConflictError, match=r"1 \(it: calc\.py loses its ACL"):
        app.plans.apply(plan.id)
    app.plans.apply(plan.id, ticked=[1])
    assert world.is_mended()
    with pytest.raises(ConflictError, match="a part of the change cannot be rolled back"):
        app.plans.rollback(plan.id)


def test_a_final_part_that_an_unfinished_rebase_found_is_not_applied(
    app, world, intercept, monkeypatch
):
    def restricted(operation, arguments, send):
        if operation == "GetObjectTagging":
            raise denied(world, operation)
        return send()

    def diff(self, prefix, real=Bucket.diff):
        real(self, prefix)
        raise ConflictError("cut off")

    plan = executed(app, world.script)
    intercept(restricted)
    monkeypatch.setattr(Bucket, "diff", diff)
    with pytest.raises(ConflictError, match="cut off"):
        app.plans.rebase(plan.id)
    with pytest.raises(ConflictError, match="is final, and the review did not say so"):
        app.plans.apply(plan.id)
    assert not world.is_mended()


def test_a_role_with_few_rights_can_create_an_object_and_take_it_back(app, world, intercept):
    def restricted(operation, arguments, send):
        is_missing = "Key" in arguments and arguments["Key"] not in world.state()
        if operation == "GetObjectAcl" or (is_missing and operation != "PutObject"):
            raise denied(world, operation)
        return send()

    before = world.state()
    intercept(restricted)
    plan = app.plans.apply(executed(app, {"Add": [write("new.txt", "x")]}).id)
    assert world.state()["site/new.txt"] == (b"x", "text/plain", {})
    app.plans.rollback(plan.id)
    assert world.state() == before


def test_a_locked_object_is_refused(app, world):
    world.bucket = bucket = f"{world.bucket}-locked"
    world.client.create_bucket(Bucket=bucket, ObjectLockEnabledForBucket=True)
    world.client.put_object(**at(world, "deed"), Body=b"x", ObjectLockLegalHoldStatus="ON")
    world.location = world.location.replace("/site", "-locked/site")
    world.register(app, "locked")
    plan = executed(app, {"Write": [write("deed", "y")]}, "locked")
    with pytest.raises(ConflictError, match="deed is under an object lock"):
        app.plans.apply(plan.id)


def test_a_key_that_is_also_a_folder_is_refused_with_the_cure(app, world, intercept):
    def amazon(operation, arguments, send):  # MinIO lists only one of the two.
        answer = send()
        if operation == "ListObjectsV2" and arguments["Prefix"] == "site/":
            answer["Contents"].append({"Key": "site/calc.py/a", "Size": 1})
        return answer

    intercept(amazon)
    with pytest.raises(ConfigurationError, match=r"both calc\.py and .* put calc\.py/\* in the"):
        executed(app, world.script)
    world.register(app, "ignoring", ignore=["calc.py/*"])
    app.plans.apply(executed(app, world.script, "ignoring").id)
    assert world.is_mended()


@pytest.mark.parametrize(("ours", "theirs"), [("docs", "docs/a"), ("docs/a", "docs")])
def test_a_new_key_does_not_hide_a_later_one(app, world, ours, theirs):
    plan = executed(app, {"Add": [write(ours, "x")]})
    world.put(theirs, "theirs")
    with pytest.raises(ConflictError, match=f"puts a file where it has {theirs}. Nothing"):
        app.plans.apply(plan.id)


def test_an_object_can_become_a_folder_and_come_back(app, world, confined):
    before, line = world.state(), "mv calc.py a; mkdir calc.py; mv a calc.py"
    plan = app.plans.apply(executed(app, {"Nest": [command(line)]}).id)
    assert world.state()["site/calc.py/a"] == before["site/calc.py"]
    app.plans.rollback(plan.id)
    assert world.state() == before


@pytest.mark.parametrize("change", CHANGES)
def test_a_tag_that_is_set_during_the_write_is_kept(app, world, intercept, confined, change):
    (line, name), late = CHANGES[change], [{"TagSet": [{"Key": "hold", "Value": "yes"}]}]
    enabled = {"Status": "Enabled"}
    world.client.put_bucket_versioning(Bucket=world.bucket, VersioningConfiguration=enabled)
    world.client.put_object(**at(world, "page"), Body=b"page", Tagging="team=web", **HEADERS)
    plan = executed(app, {"Change": [command(line)]})
    assert "no old version" not in app.plans.diff(plan.id)

    def race(operation, arguments, send):
        if operation in ("PutObject", "DeleteObject") and late:
            world.client.put_object_tagging(**at(world, "page"), Tagging=late.pop())
        return send()

    intercept(race)
    app.plans.apply(plan.id)
    assert not name or properties(world, name) == (HEADERS, {"hold": "yes"})
    app.plans.rollback(plan.id)
    assert properties(world, "page") == (HEADERS, {"hold": "yes"})


@pytest.mark.parametrize("is_versioned", [False, True])
def test_the_diff_says_where_a_late_tag_could_not_be_seen(app, world, intercept, is_versioned):
    def restricted(operation, arguments, send):
        if "VersionId" in arguments:
            raise denied(world, operation)
        return send()

    if is_versioned:
        enabled = {"Status": "Enabled"}
        world.client.put_bucket_versioning(Bucket=world.bucket, VersioningConfiguration=enabled)
        world.put("calc.py", worlds.BROKEN)
    intercept(restricted)
    plan = executed(app, world.script)
    assert app.plans.diff(plan.id).startswith("# no old version of calc.py can be read, so a tag")
    app.plans.apply(plan.id)
    assert world.is_mended()


@pytest.mark.parametrize(
    ("line", "name"),
    [("echo x > new", "new"), ("mv calc.py new", "new"), ("mv calc.py page", "page")],
)
def test_tags_that_a_rollback_would_drop_are_a_later_edit(app, world, confined, line, name):
    world.put("page", "page")
    before, plan = world.state(), app.plans.apply(executed(app, {"Change": [command(line)]}).id)
    applied, tags = world.state(), {"TagSet": [{"Key": "hold", "Value": "yes"}]}
    world.client.put_object_tagging(**at(world, name), Tagging=tags)
    with pytest.raises(ConflictError, match=f"later edits in it: {name}. Nothing was changed"):
        app.plans.rollback(plan.id)
    assert (world.state(), properties(world, name)[1]) == (applied, {"hold": "yes"})
    world.client.delete_object_tagging(**at(world, name))
    app.plans.rollback(plan.id)
    assert world.state() == before


@pytest.mark.parametrize("verb", ["apply", "rollback"])
def test_a_new_object_that_is_tagged_meanwhile_stays(app, world, intercept, verb):
    plan = executed(app, {"Add": [write("a", "a"), write("b", "b")]})
    verb == "rollback" and app.plans.apply(plan.id)
    tagged, tags = "a" if verb == "apply" else "b", {"TagSet": [{"Key": "hold", "Value": "yes"}]}

    def race(operation, arguments, send):
        if (operation, arguments.get("Key")) == ("PutObject", "site/b"):
            world.put("b", "theirs")
        if (operation, arguments.get("Key")) in (
            ("PutObject", "site/b"),
            ("DeleteObject", "site/a"),
        ):
            world.client.put_object_tagging(**at(world, tagged), Tagging=tags)
        return send()

    intercept(race)
    with pytest.raises(ConflictError, match=r"others have written a,|partway: .* in it: b"):
        getattr(app.plans, verb)(plan.id)
    assert properties(world, tagged)[1] == {"hold": "yes"}
