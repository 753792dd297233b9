"""For a function that reads an object, and then writes it under that resourceVersion."""

from tenacity import retry, retry_if_exception_type, stop_after_attempt

from hearth.kube.errors import Conflict

retry_on_conflict = retry(retry=retry_if_exception_type(Conflict), stop=stop_after_attempt(5), reraise=True)
