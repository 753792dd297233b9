"""Files that look like credentials. Whoever may submit a job could read them in a workdir."""

import re
from pathlib import Path

_BY_PATH = re.compile(
    r"/(\.env(\.[^/]+)?|[^/]+\.env|\.envrc|[._]netrc|\.pypirc|\.npmrc|\.pgpass|\.git-credentials|\.s3cfg|kaggle\.json"
    r"|id_(rsa|dsa|ecdsa|ed25519)|[^/]+\.(p12|pfx|ppk|jks)|([^/]+\.)?kubeconfig"
    r"|\.aws/credentials|\.kube/config|\.docker/config\.json|\.?huggingface/(token|stored_tokens))$",
    re.IGNORECASE,
)
_SAMPLES = (".example", ".sample", ".template", ".dist")
# A PEM file, or a cloud account's key in JSON. Source code that only mentions a key is neither.
_PRIVATE_KEY = re.compile(
    rb'(^(\xef\xbb\xbf)?|"private_key": *")-----BEGIN [A-Z ]*PRIVATE KEY( BLOCK)?-----(\r?\n|\\n)', re.MULTILINE
)
_KUBECONFIG_WITH_KEY = re.compile(rb"^ +client-key-data: \S{40}", re.MULTILINE)
_SEARCHED_BYTES = 16 * 2**10


def looks_like_credential(file: Path) -> bool:
    if _BY_PATH.search(file.as_posix()) and file.suffix.lower() not in _SAMPLES:
        return True
    with file.open("rb") as content:
        start = content.read(_SEARCHED_BYTES)
    return bool(_PRIVATE_KEY.search(start) or _KUBECONFIG_WITH_KEY.search(start))
