"""Packing a folder, and what a pod does with it. The real tar, sh and Git are the judges."""

import codecs
import io
import os
import random
import signal
import subprocess
import tarfile

import pytest
from typer.testing import CliRunner

from fournos.api import JobSpec
from fournos.cli import app
from fournos.convert.launch import LaunchOptions
from fournos.sdk.failure import CommandError
from fournos.sdk.upload import Upload
from fournos.sdk.workdir import archive
from tests.builders import job_spec, run, template, write_files
from tests.unit.cli.test_convert import pods_of
from tests.unit.snapshots import cases

KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nAAAA\n"


def packed(folder, warn=pytest.fail):
    with tarfile.open(fileobj=io.BytesIO(archive.pack(folder, warn).content)) as content:
        return {each.name: each for each in content if not each.isdir()}


def test_files_arrive_unchanged(tmp_path):
    files = {
        "my notes.txt": b"a\r\nb",
        "データ/größe.bin": random.randbytes(700_000),
        "d/" * 80 + "run.sh": b"#!/bin/sh",
    }
    files[os.fsdecode(b"latin-\xe9")] = b""
    source, copy = write_files(tmp_path / "source", files), tmp_path / "copy"
    (source / ("d/" * 80 + "run.sh")).chmod(0o700)
    (source / "empty").mkdir()
    (source / "absolute").symlink_to(source / "データ")
    (source / "empty/roundabout").symlink_to("../../source/my notes.txt")
    upload = Upload.of_folder(source, pytest.fail)
    copy.mkdir()
    subprocess.run(
        ["tar", "-xzof", "-", "-C", copy], input=b"".join(upload.parts), check=True, env={"PATH": os.defpath}
    )

    assert len(upload.parts) == 2
    assert {name: (copy / name).read_bytes() for name in files} == files
    assert [os.access(copy / name, os.X_OK) for name in files] == [False, False, True, False]
    assert [str((copy / name).readlink()) for name in ("absolute", "empty/roundabout")] == ["データ", "../my notes.txt"]
    # Neither the place nor the times count, but an executable bit does.
    assert Upload.of_folder(copy, pytest.fail).name == upload.name
    (copy / "my notes.txt").chmod(0o755)
    assert Upload.of_folder(copy, pytest.fail).name != upload.name


PATTERNS = [
    *("a", "a/", "/a", "a/b", "a/*", "a/**", "**/b", "a/**/c.x", "*.x", "*", "*/", "/*", "b/c.x", "[ab]", "c.?"),
    *("**/b/*.x", "b/", "# a", "a ", "a\\", "/*.x", "**/a/"),
]


@pytest.mark.parametrize("seed", range(40))
def test_it_leaves_out_what_git_does(tmp_path, seed):
    chance, folders = random.Random(seed), ["", "a/", "b/", "a/a/", "a/b/", "b/a/", "a/b/b/"]
    files = {folder + name: "" for folder in folders for name in ("c.x", "d")} | {"keep": ""}
    for folder in ("", *chance.sample(folders[1:], 2)):
        lines = (chance.choice(["", "", "!"]) + chance.choice(PATTERNS) for _ in range(4))
        files[f"{folder}.gitignore"] = "\n".join([*lines, "!/keep"])
    write_files(tmp_path, files)
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    listed = ["git", "ls-files", "--others", "--exclude-per-directory=.gitignore"]
    assert set(packed(tmp_path)) == set(subprocess.check_output(listed, cwd=tmp_path, text=True).splitlines())


@pytest.mark.parametrize(
    ("files", "taken"),
    cases(
        as_windows_saves_it=({"src/.gitignore": codecs.BOM_UTF8 + b"*.log\r\nb.py\r\n"}, {"a.py"}),
        as_powershell_does=({"src/.fournosignore": "*.log\r\n".encode("utf-16")}, {"a.py", "b.py"}),
        ours_has_the_last_word=({"src/.gitignore": "*.log", "src/.fournosignore": "!c.log\na.py"}, {"b.py", "c.log"}),
        also_over_a_deeper_one=(
            {".git/HEAD": "", ".fournosignore": "*.py\n!c.log", "src/.gitignore": "!a.py\n*.log"},
            {"c.log"},
        ),
        of_the_repository=({".git/HEAD": "", ".gitignore": "*.log\n/src/a.py"}, {"b.py"}),
        of_no_repository=({".gitignore": "*.log"}, {"a.py", "b.py", "c.log"}),
        the_folder_itself=({".git/HEAD": "", ".gitignore": "*"}, {"a.py", "b.py", "c.log"}),
        a_submodule=({"src/lib/.git": "gitdir: ..."}, {"a.py", "b.py", "c.log"}),
    ),
)
def test_ignore_files(tmp_path, files, taken):
    write_files(tmp_path, dict.fromkeys(("src/a.py", "src/b.py", "src/c.log"), "") | files)
    assert set(packed(tmp_path / "src")) - {".gitignore", ".fournosignore"} == taken


def test_credentials_stay_behind_unless_they_are_asked_for(tmp_path):
    left = {".env": "", "conf/.ENV.local": "", "conf/id_rsa": "", "deploy key": KEY.replace("\n", "\r\n")}
    left |= {"gcp.json": '{"private_key": "-----BEGIN PRIVATE KEY-----\\nAAAA"}', ".aws/credentials": ""}
    left["admin.conf"] = "users:\n- user:\n    client-key-data: " + "A" * 99
    taken = {".env.example": "", "id_rsa.pub": "", "env.py": f"HEAD = {KEY!r}", "test.pem": KEY}
    taken |= {".gitignore": "!.env", ".fournosignore": "!test.pem\n!conf/"}
    os.mkfifo(write_files(tmp_path, left | taken) / "pipe")
    warnings = []
    assert set(packed(tmp_path, warnings.append)) == set(taken)
    assert [name for name in left if name not in warnings[0]] == []
    assert warnings[1].endswith("stay behind: pipe")


def test_a_folder_past_a_limit_is_refused_with_its_largest_files(tmp_path):
    write_files(tmp_path, {"data/model.pt": random.randbytes(7 * 2**20), "b.bin": random.randbytes(2**21), "a.py": "1"})
    with pytest.raises(CommandError, match=r"more than 8 MiB .* are data/model.pt \(7 MiB\), b.bin \(2 MiB\), a.py"):
        packed(tmp_path)
    os.truncate(tmp_path / "a.py", 2**36)
    with pytest.raises(CommandError, match=r"the limit is 256 MiB.* are a.py"):
        packed(tmp_path)


@pytest.mark.parametrize(
    ("flags", "says"),
    cases(
        unset=("--secret UNSET", "UNSET: the variable is not set"),
        empty=("--secret EMPTY", "EMPTY: the variable is empty"),
        with_its_value=("--secret TOKEN=hunter2", "only the name of a variable"),
        twice=("--secret TOKEN --env TOKEN=a", "both set TOKEN"),
        huge=("--secret HUGE", "128 KiB in all"),
        setup_alone=("--setup true", "add one after --"),
        no_folder=("--workdir nowhere", "nowhere: No such file"),
        a_file=("--workdir linked/a.py", "Not a directory"),
        nothing_in_it=("--workdir ignored", "holds no file"),
        a_link_out=("--workdir linked", "the link data leads out of the folder"),
    ),
)
def test_bad_input_is_refused_without_a_hub(tmp_path, monkeypatch, flags, says):
    monkeypatch.chdir(write_files(tmp_path, {"linked/a.py": "", "ignored/.gitignore": "*"}))
    (tmp_path / "linked/data").symlink_to("../ignored")
    env = {"KUBECONFIG": "/dev/null", "UNSET": None, "EMPTY": "", "TOKEN": "hunter2", "HUGE": "x" * 2**17}
    result = CliRunner().invoke(app, ["launch", "--image", "a", *flags.split()], env=env)
    assert result.exit_code and says in result.stderr and "hunter2" not in result.output


def test_the_workdir_is_unpacked_first_as_the_programs_user(tmp_path):
    upload, user = Upload.of_folder(write_files(tmp_path, {"a.py": ""}), pytest.fail), {"runAsUser": 1000}
    main = {"name": "main", "image": "train", "workingDir": "/app", "securityContext": user}
    main["resources"] = {"limits": {"cpu": "2", "rdma/ib": 1}}
    pod = template(containers=[main, {"name": "proxy", "image": "b"}], initContainers=[{"name": "own", "image": "c"}])
    [made] = pods_of(JobSpec.parse(upload.attach({"spec": job_spec(run=run(pod))})["spec"]))
    unpacker, *others = (*made["spec"]["initContainers"], *made["spec"]["containers"])
    assert (unpacker["image"], unpacker["securityContext"]) == ("train", user)
    assert unpacker["resources"] == {"limits": {"cpu": "2"}}
    assert [each["volumeMounts"][0]["mountPath"] for each in others] == ["/workdir"] * 3
    assert [each.get("workingDir") for each in others] == [None, "/workdir", None]
    with pytest.raises(CommandError, match="this one has none"):
        upload.attach({"spec": {"lockOnly": True}})


def command_with(setup):
    job = LaunchOptions("a", ["printf", "%s|", "a b", "$HOME"], setup=setup).to_job()
    return job["spec"]["run"]["launcher"]["template"]["spec"]["containers"][0]["command"]


@pytest.mark.parametrize(
    ("setup", "code", "output"),
    cases(
        first=("echo 'it is'\r\necho ready", 0, "it is\nready\na b|$HOME|"),
        fails=("false && true", 1, ""),
        fails_midway=("sh -c 'exit 7'; echo on", 7, ""),
        leaves_early=("exit 0", 0, "a b|$HOME|"),
    ),
)
def test_setup(setup, code, output):
    result = subprocess.run(command_with(setup), capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout) == (code, output)
    assert result.stderr == (f"The setup failed with exit code {code}\n" if code else "")


def test_a_setup_can_be_stopped():
    with subprocess.Popen(command_with("echo; exec sleep 60"), stdout=subprocess.PIPE, start_new_session=True) as shell:
        shell.stdout.readline()
        shell.terminate()
        assert shell.wait(10) == 143
        os.killpg(shell.pid, signal.SIGKILL)
