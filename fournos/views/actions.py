"""What a job's page offers to do to it, and what a person should know before saying yes."""

from enum import StrEnum

from fournos.api import Job
from hearth.api import LOCK_LABEL


class JobAction(StrEnum):
    SUSPEND = "suspend"
    RESUME = "resume"
    STOP = "stop"
    RETRY = "retry"


def actions(job: Job) -> dict[JobAction, str]:
    if job.meta.deleting or LOCK_LABEL in job.meta.labels:
        return {}
    if job.has_ended:
        return {JobAction.RETRY: "It joins the end of the queue and runs again, with its limits afresh."}
    if job.spec.shutdown:
        return {}
    if job.spec.schedule:
        now, later = "It starts no more runs, and those that have started go on.", "Runs start again at their times."
    else:
        now = "What it runs is stopped, and its quota is freed." if job.status.holds_quota else "It will not start."
        later = "It joins the end of the queue, and then runs as a new attempt."
    stop = {JobAction.STOP: f"{now} A stopped job cannot be resumed, only retried."}
    return (
        {JobAction.RESUME: later} if job.spec.suspend else {JobAction.SUSPEND: f"{now} You can resume it later."}
    ) | stop
