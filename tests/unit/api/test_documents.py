"""Files as people save them, and files past the limits."""

import json

import pytest

from hearth.documents import MAX_BYTES, MAX_DEPTH, DocumentError, read_documents, read_start
from hearth.kube import kubeconfig
from hearth.kube.errors import KubeconfigError

JOB = {"name": "caf\u00e9 \U0001f680", "gpus": [1, 2]}
AS_YAML = f"name: {JOB['name']}\ngpus: [1, 2]\n"


def chain(length, link):
    """Each anchor is made of the one before it."""
    return "a0: &a0 {x: y}\n" + "".join(f"a{n + 1}: &a{n + 1} {link.replace('*', f'*a{n}')}\n" for n in range(length))


def nested(depth):
    return '{"a": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(AS_YAML.encode(), id="yaml"),
        pytest.param(AS_YAML.replace("\n", "\r\n").encode("utf-8-sig"), id="yaml with CRLF and a BOM"),
        pytest.param(AS_YAML.encode("utf-16"), id="yaml in UTF-16"),
        pytest.param(f"---\n{AS_YAML}---\n".encode(), id="an empty document follows"),
        pytest.param(json.dumps(JOB, indent="\t").encode(), id="json with tabs and escapes"),
        pytest.param(json.dumps(JOB).encode("utf-8-sig"), id="json with a BOM"),
        pytest.param(json.dumps(JOB).encode("utf-16"), id="json in UTF-16"),
        pytest.param(
            ("# note\n" + json.dumps(JOB, indent="\t", ensure_ascii=False)).encode(), id="json with a comment"
        ),
    ],
)
def test_files_as_people_save_them(content):
    assert read_documents(content) == [JOB]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        pytest.param(chain(12, "[*, *, *, *, *, *, *, *, *]"), "limit of 4 MiB", id="nested anchors"),
        pytest.param(chain(40, "{<<: [*, *]}"), "limit of 4 MiB", id="nested merges"),
        pytest.param(f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 50}]", "limit of 4 MiB", id="a long text many times"),
        pytest.param(chain(1200, "[*]"), f"limit of {MAX_DEPTH} levels", id="a chain of 1,200 aliases"),
        pytest.param(chain(1200, "{<<: *}"), f"limit of {MAX_DEPTH} levels", id="a chain of 1,200 merges"),
        pytest.param("a: &a [*a]", "what its aliases stand for", id="an alias of itself"),
        pytest.param(nested(MAX_DEPTH + 1), f"limit of {MAX_DEPTH} levels", id="json one level too deep"),
        pytest.param(nested(400_000), f"limit of {MAX_DEPTH} levels", id="json that is all brackets"),
        pytest.param("- " * 400_000 + "a", f"limit of {MAX_DEPTH} levels", id="yaml that is all dashes"),
        pytest.param("a: " + "x" * MAX_BYTES, "limit of 1 MiB", id="too large"),
        pytest.param("a: [b]\nc: {d: 1}\na: 2", "line 3 is there twice", id="a repeated key"),
        pytest.param('{"a": 1,\n"a": 2}', "line 2 is there twice", id="a repeated key in json"),
        pytest.param("a:\n\tb: 1", "line 2, column 1; YAML is indented with spaces", id="yaml with tabs"),
        pytest.param("a: *nothing", "line 1, column 4", id="an alias without its anchor"),
        pytest.param("a: !!int x", "malformed number", id="a wrong tag"),
        pytest.param("a: \0", "not text", id="binary"),
        pytest.param("[1]", "does not hold", id="a list"),
    ],
)
def test_refusals_name_the_cause(text, says):
    with pytest.raises(DocumentError, match=says):
        read_documents(text.encode())


@pytest.mark.parametrize("prefix", ["", "# yaml\n"], ids=["json", "yaml"])
def test_the_deepest_that_is_allowed(prefix):
    assert read_documents((prefix + nested(MAX_DEPTH)).encode()) == [json.loads(nested(MAX_DEPTH))]


@pytest.mark.parametrize("key", ["N", "on", "1e3", "08", "~"])
def test_a_key_that_kubectl_would_rename_is_refused(key):
    with pytest.raises(DocumentError, match=r"key at line 2 .* put it in quotes"):
        read_documents(f"env:\n  {key}: a".encode())
    assert read_documents(f"env:\n  '{key}': a".encode()) == [{"env": {key: "a"}}]


def test_many_jobs_may_share_an_anchor_and_override_it():
    (document,) = read_documents(
        ("base: &b {pin: east, gpus: 8}\nitems:\n" + "- {<<: *b, pin: west}\n" * 2000).encode()
    )
    assert document["items"] == [{"pin": "west", "gpus": 8}] * 2000


def test_a_huge_file_is_not_read(tmp_path):
    huge = tmp_path / "huge"
    with huge.open("wb") as file:
        file.truncate(3 * 2**30)
    assert len(read_start(huge)) == MAX_BYTES + 1
    with pytest.raises(KubeconfigError, match="limit of 1 MiB"):
        kubeconfig.from_file(huge)
