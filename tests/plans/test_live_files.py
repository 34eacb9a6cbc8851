"""Folders, checkouts and buckets that another program keeps using."""

import os
import random
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path

import pytest

from legate import ConflictError, IntegrityError
from legate.plans.sandboxes import disk
from legate.plans.sandboxes.files import open_files, swap
from legate.plans.sandboxes.git_checkout import Checkout
from legate.plans.sandboxes.seal import Seal
from tests.kit import read_every_file, run_python, spawn
from tests.plans import worlds
from tests.plans.conftest import on
from tests.plans.kit import command, executed, write

pytestmark = pytest.mark.slow

both = on(worlds.Git, worlds.Directory)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs leases or attributes")
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="gives files to another user")
NOBODY = 65534

APPLICATION = """
    import os, sqlite3
    db = sqlite3.connect(sys.argv[1], isolation_level=None)
    db.execute("SELECT * FROM t").fetchall()
    print("open", flush=True)
    if input() == "die":
        db.execute("INSERT INTO t VALUES (1)")
        os._exit(0)
    db.executemany("INSERT INTO t VALUES (?)", [(n,) for n in range(5)])
    db.close()
"""
ADD_A_ROW = command(
    f"{sys.executable} -c \"import sqlite3; db = sqlite3.connect('app.db'); "
    "db.execute('INSERT INTO t VALUES (99)'); db.commit(); db.close()\""
)


def save(world):
    if isinstance(world, worlds.Git):
        world.commit()


def make_database(world):
    with closing(sqlite3.connect(world.root / "app.db")) as db:
        db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (n)")
    save(world)
    return world.root / "app.db"


def rows_in(path):
    with closing(sqlite3.connect(path)) as db:
        return [n for (n,) in db.execute("SELECT n FROM t")]


@contextmanager
def held_elsewhere(path):
    with path.open("a") as file:
        holder = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=file)
    with holder:
        yield


@both
def test_a_database_that_the_application_has_open_is_not_replaced(app, world, confined):
    path = make_database(world)
    with spawn(APPLICATION, path, stdin=subprocess.PIPE) as application:
        application.stdout.readline()
        plan = executed(app, {"Add": [ADD_A_ROW]})
        with pytest.raises(ConflictError, match=r"a program has app\.db.* open.*Nothing was"):
            app.plans.apply(plan.id)
        application.communicate("write\n")
    assert rows_in(path) == [0, 1, 2, 3, 4]


@both
def test_a_database_is_not_torn_from_its_log(app, world, confined):
    path = make_database(world)
    applied = app.plans.apply(executed(app, {"Add": [ADD_A_ROW]}).id)
    plan = executed(app, {"Add": [ADD_A_ROW]})
    with spawn(APPLICATION, path, stdin=subprocess.PIPE) as application:
        application.communicate("die\n")
    for step, id in ((app.plans.apply, plan.id), (app.plans.rollback, applied.id)):
        with pytest.raises(ConflictError, match=r"part of its data in app\.db-wal"):
            step(id)
    assert rows_in(path) == [99, 1]


def test_a_database_s_log_is_not_deleted_alone(app, world, confined):
    with spawn(APPLICATION, path := make_database(world), stdin=subprocess.PIPE) as application:
        application.communicate("die\n")
    plan = executed(app, {"Tidy": [command("rm app.db-wal app.db-shm")]})
    with pytest.raises(ConflictError, match=r"part of its data in app\.db-wal"):
        app.plans.apply(plan.id)
    assert rows_in(path) == [1]


def test_a_database_that_this_process_has_open_keeps_its_locks(app, world, confined):
    with closing(sqlite3.connect(path := make_database(world), isolation_level=None)) as db:
        db.execute("SELECT * FROM t").fetchall()
        plan = executed(app, {"Add": [ADD_A_ROW]})
        with pytest.raises(ConflictError, match=r"a program has app\.db"):
            app.plans.apply(plan.id)
        # The last to close a database deletes its log, and knows that by the locks.
        visit = "import sqlite3; d = sqlite3.connect(sys.argv[1]); d.execute('SELECT * FROM t')"
        run_python(f"{visit}.fetchall(); d.close()", path)
        assert (world.root / "app.db-wal").exists()


@on(worlds.Git, worlds.Directory, worlds.File)
def test_a_file_that_is_open_stops_apply_and_rollback_until_it_is_closed(app, world):
    plan = executed(app, world.script)
    for step in (app.plans.apply, app.plans.rollback):
        before = world.state()
        refusal = pytest.raises(ConflictError, match=r"a program has calc\.py open.*Nothing was")
        with held_elsewhere(world.root / "calc.py"), refusal:
            step(plan.id)
        assert world.state() == before
        step(plan.id)
        assert world.state() != before


@on_linux
@pytest.mark.parametrize("by", ["lease", "proc", "lsof"])
def test_each_way_of_finding_an_open_file_is_enough(by, tmp_path, monkeypatch):
    if by == "lsof" and not shutil.which("lsof"):
        pytest.skip("lsof is not installed")
    if by == "lease":  # As if the holder were another user's, or in another container.
        monkeypatch.setattr(open_files, "_open_elsewhere", lambda paths: set())
    else:
        monkeypatch.setattr(open_files, "_is_open", lambda path: None)
    if by == "lsof":
        monkeypatch.setattr(open_files, "_PROC", tmp_path / "missing")
    names = ["closed.csv", "open.csv"]
    Path("closed.csv").touch()
    with held_elsewhere(Path("open.csv")), pytest.raises(ConflictError, match=r"has open\.csv op"):
        open_files.check_unused(tmp_path, names, tmp_path)
    open_files.check_unused(tmp_path, names, tmp_path)


@both
def test_another_user_s_file_is_refused_as_its_use_cannot_be_seen(app, world, monkeypatch):
    plan, owner = executed(app, world.script), os.geteuid()
    monkeypatch.setattr(os, "geteuid", lambda: owner + 1)
    with pytest.raises(ConflictError, match=r"another user owns calc\.py"):
        app.plans.apply(plan.id)
    assert not world.is_mended()


@on_linux
@pytest.mark.parametrize("how", ["opens", "renames", "creates"])
def test_a_write_at_the_last_instant_of_apply_is_kept(app, world, how, monkeypatch):
    name = "docs/add.md" if how == "creates" else "calc.py"
    plan, target, rename, writers = executed(app, world.script), world.root / name, swap._rename, []

    def late(source, path, flag):
        if path == target and not writers:
            writers.append(threading.Thread(target=append))
            writers[0].start()
            while writers[0].is_alive() and not is_waited_for():
                writers[0].join(0.01)
        return rename(source, path, flag)

    def is_waited_for():
        leases = Path("/proc/locks").read_text().splitlines()
        return any("BREAKING" in each and f" {os.getpid()} " in each for each in leases)

    def append():
        with (Path("saved") if how == "renames" else target).open("a") as file:
            file.write("theirs\n")
        if how == "renames":
            Path("saved").replace(target)

    monkeypatch.setattr(swap, "_rename", late)
    with pytest.raises(ConflictError, match=f"{name}.*the apply was undone"):
        app.plans.apply(plan.id)
    writers[0].join()
    assert target.read_text() == (worlds.BROKEN if how == "opens" else "") + "theirs\n"
    assert not world.is_mended()
    assert not list(world.root.rglob(".legate*"))


def test_a_system_without_linux_s_renames_applies_and_rolls_back(app, world, monkeypatch):
    monkeypatch.setattr(swap, "_renameat2", None)
    before, plan = world.state(), app.plans.apply(executed(app, world.script).id)
    assert world.is_mended()
    app.plans.rollback(plan.id)
    assert world.state() == before


@both
def test_a_growing_log_is_no_conflict(app, world):
    world.put("app.log", "0\n")
    save(world)
    with (world.root / "app.log").open("a", buffering=1) as log:
        plan = executed(app, world.script)
        log.write("1\n")
        app.plans.apply(plan.id)
        assert world.is_mended()
        log.write("2\n")
        app.plans.rollback(plan.id)
        log.write("3\n")
    assert (world.is_mended(), (world.root / "app.log").read_text()) == (False, "0\n1\n2\n3\n")


def test_a_file_that_grows_while_it_is_copied_is_in_no_diff(app, world, monkeypatch):
    world.put("app.log", "0\n")
    copy = disk.copy

    def grow_and_copy(*arguments, **options):
        with (world.root / "app.log").open("a") as log:
            log.write("more\n")
        copy(*arguments, **options)

    monkeypatch.setattr(disk, "copy", grow_and_copy)
    assert "app.log" not in app.plans.diff(executed(app, world.script).id)


def test_apply_and_rollback_look_at_no_other_file(app, world, monkeypatch):
    plan, seen = executed(app, world.script), set()

    def watched(real):
        return lambda path, *rest, **more: seen.add(path) or real(path, *rest, **more)

    for method in ("open", "iterdir", "stat"):
        monkeypatch.setattr(Path, method, watched(getattr(Path, method)))
    app.plans.rollback(app.plans.apply(plan.id).id)
    assert world.root / "calc.py" in seen
    assert not seen & {world.root / name for name in ("test_calc.py", "old", "old/notes.txt")}


@on(worlds.Git)
def test_the_commit_holds_the_reviewed_change_alone_on_top_of_later_work(app, world):
    plan = executed(app, world.script)
    world.put("later.txt", "committed\n")
    world.commit()
    world.git("config", "merge.autoStash", "true")
    world.put("test_calc.py", "staged\n")
    world.git("add", "test_calc.py")
    world.put("test_calc.py", "not staged\n")
    head, theirs = world.git("rev-parse", "HEAD"), world.git("status", "--porcelain")
    app.plans.apply(plan.id)
    assert world.git("rev-parse", "HEAD^") == head
    assert world.git("diff-tree", "-p", "HEAD^", "HEAD") == app.plans.diff(plan.id)
    app.plans.rollback(plan.id)
    assert world.git("diff", head.strip(), "HEAD") == ""
    assert world.git("status", "--porcelain") == theirs
    assert world.git("show", ":test_calc.py") == "staged\n"


@on(worlds.Git)
def test_a_commit_to_other_lines_of_the_same_file_needs_a_new_review(app, world):
    world.put("calc.py", text := worlds.BROKEN + "\n" * 9)
    world.commit()
    plan = executed(app, world.script)
    world.put("calc.py", f"{text}# theirs\n")
    world.commit()
    with pytest.raises(ConflictError, match=r"has moved: calc\.py changed; `legate plan rebase"):
        app.plans.apply(plan.id)
    app.plans.apply(app.plans.rebase(plan.id).id)
    assert (world.root / "calc.py").read_text() == worlds.MENDED + "\n" * 9 + "# theirs\n"


@on(worlds.Git)
def test_a_committed_file_in_the_place_of_the_plan_s_folder_is_a_conflict(app, world):
    plan = executed(app, world.script)
    world.put("docs", "a file")
    world.commit()
    with pytest.raises(ConflictError, match="merge conflict with it in docs"):
        app.plans.apply(plan.id)


@on(worlds.Git)
@pytest.mark.parametrize("commits", ["before", "after", "never"])
def test_an_apply_that_is_undone_keeps_what_was_staged_or_committed_meanwhile(
    app, world, commits, monkeypatch
):
    folder, advance, calls = (
        worlds.Directory(name="other").register(app, "dir"),
        Checkout.advance,
        [],
    )
    plan = executed(app, {"Do": [write("it/calc.py", "x"), write("dir/calc.py", "x")]}, "it", "dir")
    world.put("staged.txt", "staged")
    world.git("add", "staged.txt")

    def racing(*arguments):
        calls.append(arguments)
        (commits, len(calls)) == ("before", 1) and world.commit()
        advance(*arguments)
        (commits, len(calls)) == ("after", 1) and world.commit()
        folder.edit()

    monkeypatch.setattr(Checkout, "advance", racing)
    with pytest.raises(ConflictError, match=r"base of dir has moved.*the apply was undone"):
        app.plans.apply(plan.id)
    assert (
        (world.root / "calc.py").read_text() == world.git("show", "HEAD:calc.py") == worlds.BROKEN
    )
    assert world.git("show", ":staged.txt") == "staged"


def attributes_in(root):
    def of(path):
        found, names = path.lstat(), os.listxattr(path, follow_symlinks=False)
        extended = {name: os.getxattr(path, name, follow_symlinks=False) for name in names}
        return found.st_mode, found.st_uid, found.st_gid, extended

    return {str(path.relative_to(root)): of(path) for path in root.rglob("*")}


@on_linux
@as_root
def test_rollback_brings_back_empty_folders_owners_and_attributes(app, world, confined):
    for folder in ("old/empty/inner", "hollow/inner"):
        (world.root / folder).mkdir(parents=True)
    (world.root / "link").symlink_to("calc.py")
    for number, path in enumerate(world.root.rglob("*")):
        os.lchown(path, NOBODY - number, NOBODY)
        path.is_symlink() or os.setxattr(path, "user.number", b"\xff%d" % number)
    before = attributes_in(world.root)
    line = "rm -r old link; echo >old; echo >hollow; mv calc.py sum.py; ln -sf sum.py test_calc.py"
    plan = app.plans.apply(executed(app, {"Churn": [command(line)]}).id)
    assert attributes_in(world.root)["sum.py"] == before["calc.py"]
    app.plans.rollback(plan.id)
    assert attributes_in(world.root) == before


@on(worlds.Directory, worlds.Bucket)
def test_what_a_rollback_needs_is_sealed(app, world, home):
    world.put("calc.py", "a private line\n")
    before, folder = world.state(), home / "sandboxes"
    plan = app.plans.apply(executed(app, {"Write": [write("calc.py", "x")]}).id)
    (sealed,) = folder.rglob("sealed/*")
    intact = sealed.read_bytes()
    sealed.write_bytes(intact[:-1])
    with pytest.raises(ConflictError, match=r"has been changed\. Nothing was changed"):
        app.plans.rollback(plan.id)
    sealed.write_bytes(intact)
    assert not any(word in read_every_file(folder) for word in (b"private line", b"calc.py"))
    app.plans.rollback(plan.id)
    assert world.state() == before


@pytest.mark.parametrize("size", [0, 2**20, 2**21 + 1])
def test_a_file_is_sealed_in_chunks_of_which_none_may_be_missing(size):
    seal, (plain, sealed, opened) = Seal(os.urandom(32)), map(Path, "abc")
    plain.write_bytes(os.urandom(size))
    seal.close_file(plain, sealed, "name")
    seal.open_file(sealed, opened, "name")
    assert opened.read_bytes() == plain.read_bytes()
    os.truncate(sealed, size // 2**20 * (2**20 + 28))
    with pytest.raises(IntegrityError):
        seal.open_file(sealed, opened, "name")


def texts_in(world):
    if isinstance(world, worlds.Bucket):
        found = {key.removeprefix("site/"): each for key, each in world.state().items()}
    else:
        found = world.state()
    return {name: each[0].decode() for name, each in found.items() if each and "site-" not in name}


def generated(rng, texts):
    """Commands that edit, create, move and delete files, and the texts that they leave."""
    texts, lines = dict(texts), []
    for step in range(rng.randint(3, 6)):
        name, fresh = rng.choice(sorted(texts)), f"{rng.choice(['', 'd0/', 'new/deep/'])}n{step}"
        verb = rng.choice(["edit", "create", "move", "delete"])
        if verb == "delete":
            lines.append(f"rm {name}")
            del texts[name]
        elif verb == "move":
            lines.append(f"mkdir -p $(dirname {fresh}); mv {name} {fresh}")
            texts[fresh] = texts.pop(name)
        else:
            name = name if verb == "edit" else fresh
            lines.append(f"mkdir -p $(dirname {name}); echo {step} >> {name}")
            texts[name] = texts.get(name, "") + f"{step}\n"
    return "; ".join(lines), texts


@contextmanager
def second_writer(world):
    """Keeps writing files of its own beside the plan's. Gives their last texts."""
    written, stop = {}, threading.Event()

    def keep_writing():
        for number in count():
            name = f"d{number % 2}/theirs{number % 5}"
            written[name] = written.get(name, "") + f"{number}\n"
            world.put(name, written[name])
            if stop.wait(0.01):
                return

    (thread := threading.Thread(target=keep_writing)).start()
    try:
        yield written
    finally:
        stop.set()
        thread.join()


@on(worlds.Directory, worlds.Bucket)
@pytest.mark.parametrize("seed", range(2))
def test_beside_a_second_writer_a_generated_change_is_applied_and_rolled_back_exactly(
    app, world, seed, confined
):
    def ours():
        return {name: text for name, text in texts_in(world).items() if "theirs" not in name}

    for number in range(5):
        world.put(f"d{number % 2}/f{number}", f"file {number}\n")
    before = ours()
    line, expected = generated(random.Random(seed), before)
    with second_writer(world) as written:
        plan = executed(app, {"Change": [command(line)]})
        app.plans.apply(plan.id)
        applied = ours()
        app.plans.rollback(plan.id)
    assert applied == expected == patched(before, app.plans.diff(plan.id))
    assert texts_in(world) == before | written


def patched(texts, diff):
    """What git makes of these files with the reviewed diff."""
    folder = Path("patched")
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    subprocess.run(["git", "apply"], input=diff, text=True, cwd=folder, check=True)
    return {name: each[0].decode() for name, each in worlds.files_in(folder).items() if each}
