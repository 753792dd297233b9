"""What must hold once the faults have stopped."""

from collections import Counter

from fournos.core.accounting.ledger import LEDGER_LABEL, Ledger
from hearth.objects import dig
from tests import kinds as r
from tests.builders import H100, SLOT
from tests.chaos.invariants import Replay
from tests.chaos.jobs import fell_to_faults
from tests.integration.hub import CLUSTERS_NS, QUEUE, TARGET_NS
from tests.integration.world import eventually


class Verdict:
    def __init__(self, storm):
        self.storm, self.world, self.hub = storm, storm.world, storm.world.hub
        # For each check that failed, the names that failed it.
        self.found = {}

    async def reach(self):
        storm, jobs = self.storm, self.storm.history.jobs
        await self._settles("job lost or stuck", self._stuck)
        ends = {name: job.status.phase if job else "deleted" for name, job in jobs.items()}
        wrong = {name for name in storm.expected.keys() - await self._stuck() if ends[name] not in storm.expected[name]}
        self._note("job lost or stuck", {name for name in wrong if not (jobs[name] and fell_to_faults(jobs[name]))})
        await self._settles("quota is not exact", self.inexact_quota)
        self.ends = Counter(map(str, ends.values()))
        self._ended = dict(jobs)
        for name in storm.expected:
            await storm.delete(name)
        await self._settles("something is left over", self._left_over)
        await self._settles("GPU-hours do not add up", self._misbooked)
        self._note("the daemon raised", {daemon.name for daemon in storm.daemons if "Traceback" in daemon.log})
        for check, names in self.replay.found.items():
            self._note(check, names)

    def describe(self):
        """Each failed check, with all that is known of its first few jobs."""
        lines = []
        for check, names in self.found.items():
            lines.append(f"VIOLATED, {check}: {len(names)} times")
            for name in sorted(names)[:3]:
                job = self._ended.get(name)
                lines.append(f"  {name}: {job.status.to_json()}, with {job.spec.to_json()}" if job else f"  {name}")
        return "\n".join(lines)

    def _note(self, check, names):
        if names:
            self.found[check] = self.found.get(check, set()) | names

    async def _settles(self, check, look):
        try:
            await eventually(look, lambda seen: not seen, self.storm.patience)
        except AssertionError:
            self._note(check, await look())

    async def _stuck(self):
        return set(self.storm.unfinished())

    async def inexact_quota(self):
        wrong = set()
        for cluster, count in self.storm.quota.items():
            exact = {SLOT: {"nominalQuota": "100"}, H100: {"nominalQuota": str(count)}}
            if await self.world.entry(cluster, QUEUE, self.storm.quota_kind) != exact:
                wrong.add(cluster)
            for team in self.storm.teams:
                limit = dig(team, "limits", cluster, "h100")
                borrows = {"nominalQuota": "0"} | ({"borrowingLimit": str(limit)} if limit else {})
                if (await self.world.entry(cluster, f"{QUEUE}-{team['name']}")).get(H100) != borrows:
                    wrong.add(f"{cluster} for {team['name']}")
        return wrong

    async def _left_over(self):
        on_hub, on_targets = (
            (r.JOBS, r.WORKLOADS, r.SECRETS, r.PIPELINE_RUNS),
            (r.PODS, r.SERVICES, r.SECRETS, r.CONFIG_MAPS),
        )
        namespaces = [TARGET_NS, *(f"{TARGET_NS}-{team['name']}" for team in self.storm.teams)]
        targets = [target.client for target in self.world.sandbox.targets.values()]
        places = [(self.hub, kind, namespace) for kind in on_hub for namespace in self.storm.namespaces]
        places += [(target, kind, namespace) for target in targets for kind in on_targets for namespace in namespaces]
        return {obj["metadata"]["name"] for client, *where in places for obj in await client.list(*where)}

    async def _misbooked(self):
        booked, namespaces = Counter(), {team["name"]: team["namespace"] for team in self.storm.teams}
        for ledger in await self.hub.list(r.CONFIG_MAPS, CLUSTERS_NS, labels=LEDGER_LABEL):
            namespace = namespaces.get(ledger["metadata"]["labels"][LEDGER_LABEL], self.storm.namespaces[0])
            for account, used in Ledger.of(ledger).rows.items():
                booked[namespace, account.owner, account.cluster] += used.seconds
        self.replay = Replay(self.storm.history.changes)
        used = self.replay.gpu_seconds()
        return {
            f"{key}: {booked[key]} s booked, {used[key]} s used" for key in booked | used if booked[key] != used[key]
        }
