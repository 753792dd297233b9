"""A file means the same to Fournos as to the real kubectl, which needs no cluster for this."""

import json
import random
import subprocess

import yaml

from fournos.sandbox import programs
from hearth.documents import read_documents
from hearth.documents.scalars import Dumper

KNOWN = (
    "12:30 1:2:3.5 = << 1e3 1E-4 2.0 ._5 .5_0 08 09.5 010 0o17 0X1f -0b11 1_000 _1 y N yEs Off ~ NULL 2024-01-02 1e999"
)
CHANCE = random.Random(0)
MADE_UP = ("".join(CHANCE.choices("00178._+-eExob:", k=CHANCE.randint(1, 5))) for _ in range(5000))
WORDS = [*KNOWN.split(), *(word for word in MADE_UP if word.strip("-") and not word.endswith(":"))]
HEAD = "apiVersion: example.com/v1\nkind: Sample\nmetadata: {name: sample}\n"


def by_kubectl(text):
    command = [programs.ensure("kubectl"), "label", "--local", "--kubeconfig=/dev/null", "-f-", "-ojson", "a=b"]
    return json.loads(subprocess.run(command, input=text, text=True, capture_output=True, check=True).stdout)["words"]


def test_unquoted_words_are_read_alike():
    text = HEAD + "words:\n" + "".join(f"- {word}\n" for word in WORDS)
    pairs = zip(WORDS, read_documents(text.encode())[0]["words"], by_kubectl(text), strict=True)
    assert [(word, ours, theirs) for word, ours, theirs in pairs if repr(ours) != repr(theirs)] == []


def test_text_that_we_print_stays_text():
    assert by_kubectl(HEAD + yaml.dump({"words": WORDS}, Dumper=Dumper)) == WORDS
