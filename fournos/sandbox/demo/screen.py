"""Shows the story: a line for each change, and on a terminal live tables below the lines."""

import asyncio
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from fournos.api import Job, Phase
from fournos.sandbox.demo.recording import Recording, gpu_quota
from fournos.sandbox.names import QUEUE
from fournos.views.cells import Cell, Row, Tone, cell
from fournos.views.clusters import cluster_row, health_cell, health_message
from fournos.views.jobs import job_row, phase_cell
from hearth.api import Cluster
from hearth.kueue import Queue
from hearth.objects import listing

INTRODUCTION = "The API servers, Kueue and Fournos (at its default settings) are real. Nodes and pods are simulated."
READING_SECONDS = 2


class Screen:
    def __init__(self, console: Console) -> None:
        # All that was printed, and the tables as they were at each snapshot.
        self.transcript: list[RenderableType] = []
        self.is_live = console.is_terminal and not console.is_dumb_terminal
        self._console = console
        self._live = Live(console=console, auto_refresh=False, transient=True)
        self._steps = 0

    @contextmanager
    def following(self, recording: Recording) -> Iterator[None]:
        self._recording, self._began = recording, time.monotonic()
        self._print(Text(INTRODUCTION, "dim"))
        recording.clusters.now.on_change(self._cluster_changed)
        recording.jobs.now.on_change(self._job_changed)
        recording.queues.now.on_change(self._quota_changed)
        if self.is_live:
            for informer in (recording.clusters.now, recording.jobs.now, recording.queues.now, recording.workloads):
                informer.on_change(lambda *_: self._redraw())
            self._redraw()
            self._live.start()
        try:
            yield
        finally:
            self._live.stop()

    def step(self, title: str) -> None:
        self._steps += 1
        self._print(Text())
        self._print(Text.assemble(self._clock(), (f"{self._steps}. {title}", "bold")))

    async def pause(self) -> None:
        """Time for a person to read one step before the next begins."""
        await asyncio.sleep(READING_SECONDS if self.is_live else 0)

    def snapshot(self) -> None:
        self.transcript.append(self._tables())

    def conclude(self, headline: str, times: Mapping[str, float]) -> None:
        if self.is_live:
            self._console.print(self._tables())
        self._print(Text())
        self._print(Text(headline, "bold"))
        for name, seconds in times.items():
            self._print(Text.assemble(f"  {name:<26}", (f"{seconds:5.1f} s", "bold green")))

    def _cluster_changed(self, name: str, old: Cluster | None, new: Cluster | None) -> None:
        if new and (old is None or old.status.health is not new.status.health):
            self.line(name, health_cell(new.status.health), health_message(new))
        if old and new and new.status.lost_node_count > old.status.lost_node_count:
            self.line(name, Cell("Node lost", Tone.BAD), listing(node.name for node in new.status.lost_nodes))

    def _job_changed(self, name: str, old: Job | None, new: Job | None) -> None:
        if new is None or new.status.phase in (None, Phase.RESOLVING):
            return
        status = new.status
        if old and status.redirect_count > old.status.redirect_count:
            self.line(name, Cell("Redirected", Tone.MOVED), f"Its pin to {status.redirected_from} is dropped")
        elif old is None or old.status.phase is not status.phase:
            self.line(name, phase_cell(status.phase), status.message)

    def _quota_changed(self, _name: str, old: Queue | None, new: Queue | None) -> None:
        for cluster in self._recording.clusters.now:
            before, after = gpu_quota(old, cluster), gpu_quota(new, cluster)
            if before != after:
                self.line(
                    cluster, Cell("Quota", Tone.GOOD if after else Tone.BAD), f"{before} -> {after} GPUs in Kueue"
                )

    def line(self, subject: str, state: Cell, detail: str | None) -> None:
        line = Text.assemble(
            self._clock(), f"   {subject:<10}", (f"{state.text:<13}", state.tone), cell(detail) if detail else ""
        )
        line.rstrip()
        self._print(line)

    def _clock(self) -> Text:
        return Text(f"{time.monotonic() - self._began:5.1f} s  ", "dim")

    def _print(self, line: Text) -> None:
        self.transcript.append(line)
        self._console.print(line)

    def _redraw(self) -> None:
        # Room for the echo of Ctrl-C, which would otherwise wrap and leave a line of the tables behind.
        self._live.update(self._tables(self._console.width - 3), refresh=self._live.is_started)

    def _tables(self, width: int | None = None) -> Panel:
        now, recording = datetime.now(UTC), self._recording
        jobs = list(recording.jobs.now.values())
        clusters = [
            _pick(cluster_row(cluster, recording.usage, now), "CLUSTER", "HEALTH", "GPUS", "USED", "FREE")
            | {"QUOTA": cell(str(gpu_quota(recording.queues.now.get(QUEUE), name)))}
            for name, cluster in sorted(recording.clusters.now.items())
        ]
        rows = [_pick(job_row(job, now), "JOB", "PHASE", "PIN", "CLUSTER", "REDIRECTS", "MESSAGE") for job in jobs]
        return Panel(Group(_table(clusters), Text(), _table(rows)), border_style="dim", width=width)


def _pick(row: Row, title: str, *columns: str) -> dict[str, Cell]:
    return {title: row["NAME"]} | {column: row[column] for column in columns}


def _table(rows: Sequence[Row]) -> Table:
    table = Table(box=None, pad_edge=False, padding=(0, 2, 0, 0), header_style="bold")
    for name in rows[0] if rows else ():
        table.add_column(name, no_wrap=name != "MESSAGE")
    for row in rows:
        table.add_row(*(Text(*each) for each in row.values()))
    return table
