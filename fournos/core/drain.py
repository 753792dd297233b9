"""Moving running jobs off a cluster that is being drained. The daemon and `cluster drain` both ask here."""

from dataclasses import replace

from fournos.api import Cause, Ending, Policy
from fournos.core import consequences, ending, redirect
from fournos.core.snapshot import Decision, Snapshot

# In the message of a job that stays, before the reason.
STAYS = "The cluster is being drained, and the job stays because"


def why_it_stays(s: Snapshot) -> str | None:
    """A move runs the program again, elsewhere, so its owner must have allowed both."""
    spec = s.spec
    if spec.failover.policy is Policy.PENDING and not spec.cluster and consequences.has_disruptions_left(s):
        s = replace(s, job=replace(s.job, spec=replace(spec, failover=replace(spec.failover, policy=Policy.ALWAYS))))
    return redirect.why_it_stays(s, s.cluster)


def move(s: Snapshot) -> Decision | None:
    if not s.cluster.draining or why_it_stays(s):
        return None
    name = s.cluster.name
    status, events = redirect.begin(s, name, f"cluster {name} is being drained")
    decision = ending.begin(s.with_status(status), Ending.REQUEUE, Cause.DRAINED, f"Cluster {name} is being drained")
    return replace(decision, events=events)
