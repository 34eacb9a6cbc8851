"""Plans on real Podman images, in a storage of the tests' own."""

import io
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import tarfile
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from legate import ConfigurationError, ConflictError, Legate
from legate.domain.change_plan.resources import Resource
from legate.plans.resource_types import Types
from legate.plans.sandboxes import containers
from legate.plans.sandboxes.base import Surroundings
from legate.plans.shell import Shell
from legate.testing import call
from tests.kit import assert_sound
from tests.plans import worlds
from tests.plans.dying import dies
from tests.plans.kit import command, executed, results, worker

pytestmark = pytest.mark.postgres

TAG = "docker.io/library/app:1"
GREET = {"Greet": [command("echo hello > /etc/motd")]}
CONTAINERS_CONF = """\
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
tmp_dir = "{0}/tmp"
[network]
network_config_dir = "{0}/networks"
"""
STORAGE_CONF = """\
[storage]
driver = "overlay"
graphroot = "{0}/root"
runroot = "{0}/run"
[storage.options.overlay]
skip_mount_home = "true"
"""
SETTINGS = (
    *('ENTRYPOINT ["/bin/echo"]', 'CMD ["hi"]', "ENV MODE=live", "USER 7:7", "WORKDIR /app"),
    *("LABEL team=a", "VOLUME /data", "EXPOSE 80", "STOPSIGNAL SIGINT"),
)
FILES = {"etc/motd": "hi\n", "data/seed": "seed\n", "old/deep/notes": "stale\n", "srv/x": "x\n"}


def podman(*words):
    done = subprocess.run(["podman", *words], capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return done.stdout


def inspect(image=TAG):
    return json.loads(podman("image", "inspect", image))[0]


def output_of(line):
    options = "--rm", "--pull=never", "--network=none", "--entrypoint=/bin/sh"
    return podman("run", *options, TAG, "-c", line)


def everything():
    images = podman("images", "--all", "--format", "{{.Repository}}:{{.Tag}} {{.ID}}")
    return sorted(images.splitlines()), podman("ps", "-aq"), podman("volume", "ls", "-q")


def import_image(tag, files, *settings):
    """Import busybox and these files."""
    with tempfile.NamedTemporaryFile() as file:
        with tarfile.open(file.name, "w") as tar:
            tar.add(shutil.which("busybox"), "bin/busybox")
            link = tarfile.TarInfo("bin/sh")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            tar.addfile(link)
            for name, text in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(text)
                tar.addfile(member, io.BytesIO(text.encode()))
        podman("import", *(f"--change={each}" for each in settings), file.name, tag)


@pytest.fixture(scope="module")
def storage():
    if not (shutil.which("podman") and shutil.which("busybox")):
        assert not os.getenv("CI"), "podman or busybox-static is not installed"
        pytest.skip("podman or busybox-static is not installed")
    # Podman wants a short path for its sockets.
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        for name, text in ("CONTAINERS", CONTAINERS_CONF), ("CONTAINERS_STORAGE", STORAGE_CONF):
            Path(folder, name).write_text(text.format(folder))
            patch.setenv(f"{name}_CONF", f"{folder}/{name}")
        try:
            import_image(TAG, {})
            podman("run", "--rm", "--network=none", "--memory=64m", TAG, "/bin/sh", "-c", ":")
        except AssertionError as error:
            pytest.skip(f"podman cannot run a container here: {error}")
        yield
        podman("rmi", "--all", "--force")


@pytest.fixture
def image(storage, app):
    """Registers the image as the resource `it`, with the given fields."""
    podman("rmi", "--all", "--force")
    podman("volume", "rm", "--all")

    def register(*settings, **fields):
        import_image(TAG, FILES, *settings)
        app.resources.add("it", "container.podman", "app:1", fields=fields)

    return register


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_plan_changes_an_image_and_is_rolled_back(app, image, home, unconfined):
    image(*SETTINGS, user="0", env={"EXTRA": "it's $HOME"})
    before, held = inspect(), everything()
    edits = (
        "echo $MODE $EXTRA > /etc/motd; rm -r /old /srv; echo file > /srv; chmod 4755 /bin/busybox",
        "echo x > 'a\nb'; chown 7:8 a?b; ln a?b hard; ln -s /etc/motd soft; printf '\\0' > zero",
    )
    script = {"Edit": list(map(command, edits))}
    plan = executed(app, script, checks=["grep live /etc/motd && touch /checked"])
    assert (plan.status, [check.passed for check in plan.checks]) == ("review", [True])
    diff = app.plans.diff(plan.id)
    assert [line.split()[2] for line in diff.splitlines() if line.startswith("diff ")] == [
        *("a/app", '"a/app/a\\012b"', "a/app/hard", "a/app/soft", "a/app/zero", "a/bin/busybox"),
        *("a/etc/motd", "a/old", "a/old/deep", "a/old/deep/notes", "a/srv", "a/srv/x"),
    ]
    for shown in ("-hi\n+live it's $HOME\n", "mode 4755", "owner 7:8", "link to /etc/motd"):
        assert shown in diff
    assert inspect()["Id"] == before["Id"]

    app.plans.apply(plan.id, digest=plan.digest)
    after = inspect()
    assert after["Config"] == before["Config"]
    assert after["RootFS"]["Layers"][:-1] == before["RootFS"]["Layers"]
    assert output_of("cat /srv /data/seed soft; stat -c '%h %u:%g' hard; ls /").split() == [
        *("file", "seed", "live", "it's", "$HOME", "2", "7:8"),
        *("app", "bin", "data", "dev", "etc", "proc", "run", "srv", "sys"),
    ]

    podman("image", "prune", "--force")
    assert app.plans.rollback(plan.id).status == "rolled_back"
    assert everything() == held
    assert not (home / "sandboxes" / plan.id).exists()
    assert_sound(app)


def test_a_moved_tag_needs_a_rebase_and_deleting_the_plan_leaves_one_image(app, image):
    image()
    plan = executed(app, {"Edit": [command("echo hello > /etc/motd; rm -r /old")]})
    import_image(TAG, FILES | {"etc/motd": "theirs\n", "old/new": "theirs\n"})
    moved = inspect()["Id"]
    with pytest.raises(ConflictError, match="the base of it has moved"):
        app.plans.apply(plan.id)
    with pytest.raises(ConflictError, match="merge conflict with it in etc/motd, old/new;"):
        app.plans.rebase(plan.id)
    assert inspect()["Id"] == moved

    import_image(TAG, FILES | {"etc/theirs": "theirs\n"}, "ENV MODE=new")
    app.plans.rebase(plan.id)
    app.plans.apply(plan.id)
    assert output_of("cat /etc/motd /etc/theirs; echo $MODE") == "hello\ntheirs\nnew\n"

    applied = inspect()["Id"]
    app.plans.delete(plan.id)
    assert podman("images", "--format", "{{.Repository}}:{{.Tag}} {{.Id}}") == f"{TAG} {applied}\n"


def test_rollback_respects_a_later_move_and_a_container_of_the_new_image(app, image):
    image()
    before, plan = inspect()["Id"], app.plans.apply(executed(app, GREET).id)
    applied, container = inspect()["Id"], podman("create", "--network=none", TAG, "/bin/sh")
    import_image(TAG, {})
    moved = inspect()["Id"]
    with pytest.raises(ConflictError, match="would overwrite later edits in it"):
        app.plans.rollback(plan.id)
    assert inspect()["Id"] == moved

    podman("tag", applied, TAG)
    assert app.plans.rollback(plan.id).status == "rolled_back"
    assert (inspect()["Id"], podman("ps", "-aq", "--no-trunc")) == (before, container)


def test_commands_have_no_network_and_limited_memory_processes_and_time(app, image):
    image(max_memory=2**25, max_processes=20, timeout=2)
    held = everything()
    lines = (
        "ls /sys/class/net; dd if=/dev/zero of=/dev/null bs=100M count=1",
        "for n in $(seq 40); do sleep 60 & done",
        "echo begun > /log; sleep 600",
    )
    plan = executed(app, {"Try": list(map(command, lines))})
    memory, processes, late = results(app, plan)
    assert (memory["output"].replace("Killed", "").split(), memory["exit_code"]) == (["lo"], 137)
    assert "can't fork" in processes["output"]
    assert "ran out of time" in late["error"]
    assert ("+begun" in app.plans.diff(plan.id), podman("ps", "-aq")) == (True, "")
    app.plans.reject(plan.id)
    assert everything() == held


def test_a_write_that_an_image_cannot_keep_fails(app, image):
    image("VOLUME /data")
    lines = "cat /data/seed; echo x > /data/new; echo x >> /etc/hosts", "touch /etc/.wh.motd"
    plan = executed(app, {"Try": list(map(command, lines))})
    mounted, whiteout = results(app, plan)
    assert "seed\n" in mounted["output"]
    assert mounted["output"].count("Read-only file system") == 2
    assert "no name may begin with .wh." in str(whiteout)
    assert app.plans.diff(plan.id) == ""


def test_a_correction_returns_to_the_checkpoint(app, image):
    image()
    script = {name: [command(f"echo {name.strip('~')} >> /log")] for name in ("a", "b", "~c")}
    plan = executed(app, None, agent=(agent := worker(app, script)))
    app.plans.correct(plan.id, 2, "c")
    assert app.plans.diff(plan.id).endswith("@@\n+a\n+c\n")
    assert "a container image" in agent.requests[0].messages[-1].text


def test_only_changes_are_committed_and_many_are_merged(app, image, monkeypatch):
    monkeypatch.setattr(containers, "_MAX_LAYERS", 2)
    image()
    depths, real = [], containers.Image._commit

    def commit(self, container):
        depths.append(len(inspect(self._labels()["head"])["RootFS"]["Layers"]))
        real(self, container)

    monkeypatch.setattr(containers.Image, "_commit", commit)
    lines = "echo 1 >> /log", "cat /log", "rm /etc/motd", "echo 2 >> /log"
    app.plans.apply(executed(app, {"Count": list(map(command, lines))}).id)
    assert depths == [1, 2, 2]
    assert output_of("cat /log; test ! -e /etc/motd") == "1\n2\n"


def test_a_read_only_plan_looks_into_the_image_and_changes_nothing(app, image):
    image()
    held = everything()
    looks = [call("inspect_image", command=line) for line in ("rm /etc/motd", "cat /etc/motd")]
    plan = executed(app, {"Look": looks}, read_only=True)
    assert (plan.status, results(app, plan)[1]["output"]) == ("answered", "hi\n")
    assert everything() == held


def test_beside_a_folder_only_commands_outside_the_container_need_approval(app, image, unconfined):
    image()
    worlds.Directory().register(app, "code")
    script = {"Both": [command("echo inside"), command("echo outside", resource="code")]}
    plan = executed(app, script, "it", "code")
    assert ([each["output"] for each in results(app, plan)], len(plan.pending)) == (["inside\n"], 1)


def test_kills_during_apply_and_rollback_are_mended_by_the_next_command(app, image, tmp_path):
    image()
    held, plan = everything(), executed(app, GREET)
    (shim := tmp_path / "podman").write_text(f"""#!/bin/sh
[ "$1" = "$KILLED_IN" ] && [ -e "$LEGATE_HOME/sandboxes/unsettled/{plan.id}" ] && kill -9 $PPID
exec {shutil.which("podman")} "$@"
""")
    shim.chmod(0o755)

    def dies_in(word, verb):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PATH", str(tmp_path), prepend=":")
            patch.setenv("KILLED_IN", word)
            assert dies(None, {}, verb, plan.id)
        return [row.status for row in app.plans.recover()]

    assert dies_in("tag", "apply") == ["applied"]
    assert output_of("cat /etc/motd") == "hello\n"
    assert (dies_in("rmi", "rollback"), everything()) == (["rolled_back"], held)


@pytest.mark.parametrize("had_tagged", [False, True])
def test_an_apply_that_another_has_built_on_is_not_called_undone(app, image, had_tagged):
    image()
    plan, apply = executed(app, GREET), containers.Image.apply

    def interrupted(self, token, *, dry_run):
        apply(self, token, dry_run=dry_run or not had_tagged)
        if not dry_run:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(containers.Image, "apply", interrupted)
        with pytest.raises(KeyboardInterrupt):
            app.plans.apply(plan.id)
    podman("run", "--name=build", "--network=none", TAG, "/bin/sh", "-c", "echo > /theirs")
    podman("commit", "build", TAG)
    podman("rm", "build")
    (plan,) = app.plans.recover()
    assert output_of("cat /etc/motd /theirs") == ("hello\n\n" if had_tagged else "hi\n\n")
    assert plan.error.endswith("may hold the plan's change too" if had_tagged else "was undone")


def test_a_stop_ends_the_container(image, tmp_path):
    image()
    resource = Resource(
        name="it", type="container.podman", location=TAG, fields=Types().fields("container")
    )
    around = Surroundings("plan", "Wait", (), dict, lambda: bytes(32), lambda: str)
    sandbox, shell = containers.PodmanImage(resource, tmp_path, around), Shell()
    sandbox.open()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(sandbox.run, "sleep 600", {}, shell, keep=True)
        wait_until(lambda: podman("ps", "-q"))
        shell.stop()
    assert (running.result().exit_code, podman("ps", "-aq")) == (-signal.SIGKILL, "")


def execute_for_ever(plan_id):
    with Legate() as app:
        agent = worker(app, {"Wait": [command("touch /lost; sleep 600")]})  # noqa: F841
        app.plans.execute(plan_id)


def test_a_killed_process_leaves_no_container(app, image):
    image()
    agent = worker(app, {"Wait": []})
    plan = app.plans.strategize(app.plans.create("Wait", agent=agent.name, resources=["it"]).id)
    spawn = multiprocessing.get_context("spawn")
    (victim := spawn.Process(target=execute_for_ever, args=[plan.id])).start()
    try:
        wait_until(lambda: podman("ps", "-q"))
    finally:
        os.kill(victim.pid, signal.SIGKILL)
        victim.join()
    wait_until(lambda: not podman("ps", "-aq"))
    app.plans.reject(plan.id)
    assert len(everything()[0]) == 1


@pytest.mark.parametrize(
    ("location", "message"),
    [("absent", "has no image absent:latest"), ("--help", "such as"), ("a@sha256:0", "such as")],
)
def test_a_location_must_be_the_tag_of_a_local_image(app, storage, location, message):
    with pytest.raises(ConfigurationError, match=message):
        app.resources.add("it", "container.podman", location)


def test_an_image_in_which_no_command_can_run_is_refused(app, image):
    image()
    import_image(TAG, {}, "USER nobody-here")
    with pytest.raises(ConfigurationError, match="/bin/sh cannot run in a container"):
        executed(app, GREET)


def test_the_diff_shows_that_a_secret_became_another(app, image):
    image()
    for name in ("first", "second"):
        app.resources.add(name, "mysql", f"mysql://ann:{name}-secret@127.0.0.1/shop")
    import_image(TAG, {"etc/a": "key=first-secret\n", "etc/b": "key=second-secret\n"})
    plan = executed(app, {"Copy": [command("cp /etc/b /etc/a")]})
    assert "-key=[secret 1]\n+key=[secret 2]\n" in app.plans.diff(plan.id)


def test_a_tag_that_has_become_a_manifest_list_is_refused(app, image, tmp_path):
    image()
    podman("tag", TAG, "localhost/base:1")
    podman("rmi", TAG)
    (context := tmp_path / "context").mkdir()
    (context / "Containerfile").write_text("FROM localhost/base:1\nCOPY Containerfile /\n")
    podman("build", "--pull-never", "--network=none", "--manifest", TAG, context)
    held = everything()
    with pytest.raises(ConfigurationError, match="is a manifest list"):
        executed(app, GREET)
    app.plans.reject("last")
    assert everything() == held
