import pytest

from fournos.cli import terminal
from fournos.cli.flags import Format
from fournos.views.cells import Cell, cell
from hearth.redaction import REDACTED, clean_output, redact, redact_text

CREDENTIALS = {
    "a header": "Authorization: Bearer hunter2hunter2",
    "a variable": "HF_TOKEN=hunter2 python train.py",
    "a token that starts as a number": "token=12.3hunter2",
    "a token that starts as a literal": "token=none-hunter2",
    "a token in brackets": "token=[hunter2]",
    "a key": "AWS_SECRET_ACCESS_KEY=hunter2",
    "json": '{"password": "hunter2"}',
    "a password in brackets": "password=<hunter2>",
    "a URL": "https://user:hunter2@proxy:3128",
    "basic authentication": "{'Authorization': 'Basic hunter2=='}",
    "a bare Hugging Face token": f"Invalid user token hf_hunter2{'x' * 27}",
    "a GitHub token as the user of a URL": f"git+https://ghp_hunter2{'x' * 29}@example.com/a.git",
    "a model API's key": "Incorrect key provided: sk-proj-a_b-hunter2",
    "a signed URL": "403 for url: https://example.com/a?X-Amz-Expires=60&X-Amz-Signature=hunter2&x=1",
    "a shared access signature": "https://example.com/a?sv=2024&sig=a%2Bhunter2%3D",
    "our own token": "fournos-token-hunter2",
    "our own token, in colour": "fournos-\x1b[1mtoken-hunter2",
    "yaml": "token: sha256~hunter2",
    "a JWT": "eyJhbGciOi.hunter2.c2ln",
    "half a private key": "-----BEGIN OPENSSH PRIVATE KEY-----\nhunter2",
    "a refused environment": 'Invalid value: [{"name":"KEY","value":"hunter2"}]',
}
INNOCENT = {
    "the name of a Secret": "Secret kubeconfig-east not found",
    "the word token": "the token file is missing",
    "two lines": "exit code 1\nline",
    "a rate": "ms_per_token=12.3",
    "a rate with its unit": "(time_per_token=12ms) loss_per_token=1.5e-05.",
    "a time in json": '{"time_to_first_token": 0.21}',
    "a long number in yaml": "seconds_per_token: 0.012345678901234",
    "a tokenizer": """eos_token='</s>', pad_token=None, "bos_token": "<|begin_of_text|>", stop_token=128009""",
    "a function of Hugging Face": "in hf_raise_for_status, hf_hub_download_with_retries_and_a_long_name",
    "a function's signature": "Basic usage: signature=forward(x), task-proj-1",
    "a flag": "add_eos_token=True",
    "a measurement": '{"name": "accuracy", "value": "0.93"}',
}


@pytest.mark.parametrize("text", CREDENTIALS.values(), ids=CREDENTIALS)
def test_credentials_in_text(text):
    assert "hunter2" not in redact_text(text)


@pytest.mark.parametrize("text", INNOCENT.values(), ids=INNOCENT)
def test_plain_text_is_left_alone(text):
    assert redact_text(text) == clean_output(text) == text


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        pytest.param("next_token=hello password=x\n", "next_token=hello password=x\n", id="the owner's own words"),
        pytest.param(" 10%\r 20%\b\b\b\b\r30%\tdone\r\n", " 10%\r 20%\r30%\tdone\r\n", id="a progress bar"),
        pytest.param("bad\b\b\bok\0\x7f\f", r"bad\x08\x08\x08ok\x00\x7f\x0c", id="control characters"),
        pytest.param("a\u202eb\u2066 שלום 👩\u200d🔬", "a\\u202eb\\u2066 שלום 👩\u200d🔬", id="only what reorders"),
        pytest.param("\x1b[38:5:1mred\x1b(B\x1b[m\x1b[2J", "red", id="colours and cursor commands"),
        pytest.param("\x1b]0;title\x07a\x1b]52;c;eA==\x1b\\b", "ab", id="the title and the clipboard"),
        pytest.param("\x1b\x1b[m[2J\x9b", "[2J", id="no code is left by removing another"),
        pytest.param("TOKEN=fournos-token-a_b-c\n", f"TOKEN={REDACTED}\n", id="the barrier's token"),
    ],
)
def test_a_programs_output(text, wanted):
    assert clean_output(text) == wanted


@pytest.mark.parametrize("character", "\0\b\x1b\x9b\u061c\u200f\u2028\u202a\u202e\u2069", ids=ascii)
def test_no_command_prints_a_character_that_hides_or_reorders_text(capsys, character):
    text = f"left{character}..right"
    for part in (cell(text), Cell(text)):
        terminal.say(text, part)
        terminal.Columns().print([{"OWNER": part}])
    for form in (Format.JSON, Format.YAML):
        terminal.dump({"owner": text}, form)
    printed = capsys.readouterr().out + clean_output(text)
    assert (character in printed, printed.count("left")) == (False, 9)


def test_a_value_of_any_depth():
    deep = "hunter2"
    for _ in range(5000):
        deep = [deep]
    assert REDACTED in str(redact(deep))


def test_objects():
    secret = {"kind": "Secret", "metadata": {"name": "s"}, "data": {"a": "hunter2"}, "stringData": {"b": "hunter2"}}
    pod = {"env": [{"name": "KEY", "value": "hunter2"}], "annotations": {"x/last-applied-configuration": "hunter2"}}
    redacted = redact([secret, pod, {"user": {"token": "hunter2", "client-key-data": "hunter2"}}])
    assert "hunter2" not in str(redacted)
    assert (redacted[0]["metadata"], redacted[1]["env"][0]["name"]) == ({"name": "s"}, "KEY")
