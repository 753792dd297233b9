"""`fournos ui` as its own process, in a real browser."""

import asyncio
import os
import re
import signal
import sys
from contextlib import ExitStack

import httpx
import pytest
import yaml
from selenium.webdriver import Keys

from fournos.client import Client
from fournos.sandbox.control_plane import logs_api
from fournos.sandbox.pod_script import OUTPUT
from hearth.kube.resources import API_SERVICES
from tests import kinds as r
from tests.builders import gpus, run, template
from tests.integration.browser import firefox
from tests.integration.commands import environment
from tests.integration.hub import WORKLOAD
from tests.integration.world import eventually

MARKUP = "<img src=x id=injected>"


@pytest.fixture
async def vision(teams, world):
    """A member, on a hub that serves logs."""
    await eventually(await logs_api.register(world.sandbox.hub, world.daemon.logs_port))
    yield teams["vision"]
    await world.hub.delete(API_SERVICES, logs_api.API_SERVICE)


@pytest.fixture(scope="module")
async def browser():
    with ExitStack() as stack:
        yield await asyncio.to_thread(stack.enter_context, firefox())


@pytest.fixture
def start_ui(sandbox, request):
    """Gives the process and the address that it has printed."""

    async def start(name, env):
        process = sandbox.spawn(f"ui-{name}", [sys.executable, "-m", "fournos", "ui", "--no-browser"], env)
        request.addfinalizer(lambda: stop(process))
        return process, (await eventually(lambda: re.search(r"(http://\S+)\n", process.log.read_text())))[1]

    def stop(process):
        process.kill()
        assert "Traceback" not in process.log.read_text()

    return start


async def gpus_drawn(browser, cluster, **wanted):
    script = "return [...document.querySelectorAll(arguments[0])].map(each => each.classList[1])"
    states = sorted(state for state, count in wanted.items() for _ in range(count))
    selector = f".cluster[data-key={cluster}] .node .gpu"
    await eventually(lambda: browser.run(script, selector), lambda seen: sorted(seen) == states)


@pytest.mark.slow
async def test_a_members_day(vision, teams, fleet, browser, start_ui):
    launcher = template("forever")
    launcher["metadata"]["annotations"][OUTPUT] = f"\x1b[31m{MARKUP}"
    await teams["speech"].submit("theirs", clusters=["west"])
    await vision.submit("train", clusters=["east"], hardware=gpus(6), owner=MARKUP, run=run(launcher))
    await teams["speech"].job("theirs", "Running")
    await vision.job("train", "Running")
    (process, address), (_, administrators) = await asyncio.gather(
        start_ui("member", {"KUBECONFIG": str(vision.kubeconfig)}), start_ui("administrator", environment(fleet))
    )

    # The whole fleet, with another team's GPUs and without its jobs.
    await browser.open(address)
    await gpus_drawn(browser, "east", used=6, free=2)
    await gpus_drawn(browser, "west", used=8)
    assert "token" not in await browser.run("return location.href")
    await browser.open(f"{address}-wrong")
    await browser.says("#connection", "Live")
    await vision.submit("evaluate", clusters=["east"])
    await browser.says(".feed", "evaluate")
    await teams["speech"].submit("also-theirs", clusters=["west"])
    await browser.says(".pair", "Other teams have 1 waiting")
    await browser.press("2")
    await browser.texts("a.job", lambda names: names == ["train", "evaluate"])

    # By keyboard to the job that waits, and back through the addresses.
    await browser.press("/", "EVAL", Keys.ENTER)
    await browser.says("a.job:focus", "evaluate")
    await browser.press(Keys.ENTER)
    await browser.click(".crumb")
    await browser.says("a.job:focus", "evaluate")
    await browser.says(".pager", "1 job")
    await browser.press(Keys.ENTER)
    await browser.says("main", "Why it waits", "1 of 1 waiting", "the job does not allow it")
    await browser.run("history.back()")
    await browser.says(".pager", "1 job")
    await browser.open(await browser.run("return location.href"))
    await browser.texts("a.job", lambda names: names == ["evaluate"])
    await vision.client.delete(r.JOBS, "evaluate", "vision")
    await browser.says("main", "No job matches")

    await browser.open(address.replace("/?", "/jobs/vision/train/?"))
    await browser.says(".fields", MARKUP)
    await browser.says(".chart", "east", "#1 Running")
    await browser.texts(".log div", lambda lines: MARKUP in lines)
    assert not await browser.run("return document.getElementById('injected')")

    # Nothing happens before a yes, and Enter alone is no yes.
    await browser.click("[data-action=stop]")
    await browser.says("dialog", "Stop train?", "cannot be resumed")
    await browser.press(Keys.ENTER)
    for action, phase in (("suspend", "Suspended"), ("resume", "Running"), ("stop", "Stopped")):
        assert "shutdown" not in (await vision.client.get(r.JOBS, "train", "vision"))["spec"]
        await browser.click(f"[data-action={action}]")
        await browser.click("#proceed")
        await vision.job("train", phase)
        await browser.says(".heading .pill", phase)
        await browser.texts("dialog", lambda shown: not shown)
    for label in ("#1 Suspended", "#2 Stopped"):  # A short attempt's bar is too narrow to show its words.
        await browser.texts(f'.chart [aria-label^="{label}"]')
    await browser.says(".log", "Attempt 2 starts on east", "End of the log")

    # A failed worker's log comes first.
    await vision.submit("gang", clusters=["east"], run=run(workers=1, worker=template(0, 1)))
    await browser.open(address.replace("/?", "/jobs/vision/gang?"))
    await browser.says(".log", "worker-0 has started", "exit code 1")
    await browser.click("[data-action=retry]")
    await browser.click("#proceed")
    await vision.job("gang", "Failed", observedRetry=1)
    await browser.texts('.chart [aria-label^="#2 ProgramFailed"]')

    # The focus moves with its row, and a resumed job that has to wait still shows its log.
    await vision.submit("paused", clusters=["east"])
    await vision.job("paused", "Running")
    await browser.press("2")
    await browser.texts("a.job", lambda names: names[:1] == ["paused"])
    await browser.press("j")
    await vision.client.patch(r.JOBS, "paused", "vision", {"spec": {"suspend": True}})
    await vision.submit("next", clusters=["east"])
    await browser.texts("a.job", lambda names: names[:2] == ["next", "paused"])
    await vision.job("paused", "Suspended")
    await vision.job("next", "Running")
    await vision.client.patch(r.JOBS, "paused", "vision", {"spec": {"suspend": False}})
    await browser.press(Keys.ENTER)
    await browser.texts(".message", lambda texts: texts and texts[0].startswith("Waiting for 8"))
    await browser.says(".log", "exit code 143", "Waiting for paused to launch")

    # A request that hangs cannot be taken back, and its outcome is told.
    await browser.click("[data-action=stop]")
    os.kill(process.pid, signal.SIGSTOP)
    await browser.click("#proceed")
    await browser.says("dialog", "does not take it back")
    await browser.click("#dismiss")
    os.kill(process.pid, signal.SIGCONT)
    await browser.says("dialog", "paused has been told to stop")
    await browser.click("#dismiss")

    await browser.press("3")
    await browser.says(".team-card[data-key=speech]", "8 GPUs", "share 25%")
    await browser.texts(".hours td:first-child", lambda names: names == ["vision"])
    await browser.open(address.replace("/?", "/jobs/speech/theirs?"))
    await browser.says("main", "You cannot see any jobs in namespace speech")

    await browser.open(administrators.replace("/?", "/jobs?"))
    await browser.texts("td.team", lambda names: set(names) == {"speech", "vision"})
    await browser.click("select[name=namespace] [value=speech]")
    await browser.texts("a.job", lambda names: names == ["theirs", "also-theirs"])


@pytest.mark.slow
async def test_it_shows_what_is_lost(fleet, browser, start_ui, request):
    link = fleet.links["to the hub"] = await fleet.sandbox.link(fleet.sandbox.hub)
    kubeconfig = fleet.sandbox.directory / "ui.kubeconfig"
    config = fleet.sandbox.hub.kubeconfig_for(url=link.url)
    kubeconfig.write_text(yaml.safe_dump(config))
    await fleet.submit("train", cluster="east", failover={"policy": "Always", "lostAfterSeconds": 1, "fence": False})
    process, address = await start_ui("wall", environment(fleet) | {"KUBECONFIG": str(kubeconfig)})
    await fleet.job("train", "Running")
    await browser.open(address.replace("/?", f"/jobs/{WORKLOAD}/train?"))
    await browser.says(".chart", "#1 Running")

    await fleet.cut("east")
    await browser.says(".chart", "east #1 ClusterLost", "west #2 Running")
    await browser.press("1")
    await browser.says("main", "Quarantined", "east → west")
    await gpus_drawn(browser, "east", lost=8)
    await fleet.node("west", "west-0", "kill")
    await gpus_drawn(browser, "west", lost=8)

    request.addfinalizer(lambda: browser.driver.set_window_size(1366, 768))
    await browser.resize(450)
    for key, shows in (("2", "Jobs"), ("3", "Teams"), ("1", "Fleet")):
        await browser.press(key)
        await browser.says("h1", shows)
        assert await browser.run("const page = document.documentElement; return page.scrollWidth <= page.clientWidth")
    background = "return getComputedStyle(document.body).backgroundColor"
    light = await browser.run(background)
    await browser.press("d")
    assert await browser.run(background) != light
    loaded = await browser.run("return performance.getEntriesByType('resource').map(each => each.name)")
    assert {url.split("/")[2] for url in loaded} == {address.split("/")[2]}

    await fleet.daemon.stop()
    await browser.says("#banners", "The daemon is not running", "s old")
    await browser.says(".cluster[data-key=west]", "Unknown", "It was Healthy", "1 node lost: west-0")
    await fleet.daemon.start()
    await browser.says("#connection", "Live")

    link.refuse()
    await browser.says("#banners", "Lost the hub. The hub does not answer")
    await browser.says("main", "Quarantined")
    link.heal()
    await browser.says("#connection", "Live")
    await process.stop(signal.SIGINT)
    await browser.says("#banners", "Lost the page's server")


@pytest.mark.slow
async def test_a_bad_gpu_is_named_where_people_look(fleet, teams, browser, start_ui, cli):
    vision, forever = teams["vision"], template("forever", sigterm_seconds=0)
    await fleet.set_nodes("east", 3)
    await vision.submit(
        "train",
        clusters=["east"],
        hardware=gpus(16),
        run=run(forever, 1, forever, framework="Torch", disruptionLimit=1),
    )
    await vision.job("train", "Running", attempt=lambda attempt: attempt and "startedAt" in attempt)
    [worker] = [each for each in await vision.pods("east", "train", 2) if "-worker-" in each["metadata"]["name"]]
    pod, node = worker["metadata"]["name"], worker["spec"]["nodeName"]
    await fleet.node("east", node, "gpu-fault")
    await vision.job("train", "Running", attempt=lambda attempt: attempt["number"] == 2)

    def member(team, *args):
        return cli(*args, KUBECONFIG=str(teams[team].kubeconfig), HEARTH_NAMESPACE=None, FOURNOS_SECRETS_NAMESPACE=None)

    answer = (f"hardware failed (pod {pod}, node {node}, cluster east)", "ECC error", "the job was restarted.")
    described = (await member("vision", "describe", "train")).stdout
    assert all(each in described for each in (*answer, "Lost:"))
    assert re.search(rf"{node} +east +1 .* 1 HardwareFailed", (await member("vision", "faults")).stdout)
    assert (await member("speech", "faults")).stdout == ""

    _, address = await start_ui("faults", {"KUBECONFIG": str(vision.kubeconfig)})
    await browser.open(address)
    await browser.says("[data-key='Nodes with the most faults']", node, "1 HardwareFailed")
    await browser.open(address.replace("/?", "/jobs/vision/train?"))
    await browser.says("main", *answer, "Where its time went")
    [past] = (await fleet.hub.get(r.JOBS, "train", "vision"))["status"]["pastAttempts"]
    patch = {"status": {"pastAttempts": [past | {"evidence": MARKUP}]}}
    await fleet.hub.patch(r.JOBS, "train", "vision", patch, subresource="status")
    await browser.says("[data-key='What failed']", MARKUP)


async def test_a_member_is_told_in_every_view_that_the_daemon_has_stopped(teams, fleet, cli, caplog):
    member = teams["vision"]

    def ask():
        with Client(member.kubeconfig) as client:
            return client.jobs(), client.stale_since()

    assert await asyncio.to_thread(ask) == ([], None)
    await fleet.daemon.stop()
    await eventually(lambda: asyncio.to_thread(ask), lambda seen: seen[1])
    assert "the daemon is not running" in caplog.text
    shown = await eventually(
        lambda: cli("clusters", KUBECONFIG=str(member.kubeconfig), HEARTH_NAMESPACE=None),
        lambda seen: "the daemon is not running" in seen.output,
    )
    assert re.search(r"the daemon is not running.* \d+s old", shown.output)
    assert re.search(r"east +Unknown .* It was Healthy \d+s ago", shown.output)
    await fleet.daemon.start()


async def test_only_its_own_page_may_read_and_act(world, start_ui, cli):
    job = await world.submit("train", suspend=True)
    _, address = await start_ui("guards", environment(world))
    origin, token = address.split("/?token=")
    own, stop = {"Authorization": f"Bearer {token}"}, f"/api/jobs/{WORKLOAD}/train/stop?uid={job['metadata']['uid']}"
    async with httpx.AsyncClient(base_url=origin, trust_env=False) as http:
        for headers, status in (
            ({}, 401),
            ({"Authorization": "Bearer wrong"}, 401),
            (own | {"Origin": "http://example.com"}, 403),
            (own | {"Origin": "null"}, 403),
            (own | {"Host": "127.0.0.1.example.com"}, 403),
        ):
            for answer in (await http.get("/api/jobs", headers=headers), await http.post(stop, headers=headers)):
                assert (answer.status_code, "train" in answer.text) == (status, False), headers
        assert (await http.get(stop, headers=own)).status_code == 405
        replaced = await http.post(f"{stop}0", headers=own)
        assert (replaced.status_code, "has been replaced" in replaced.text) == (409, True)
        assert "shutdown" not in (await world.hub.get(r.JOBS, "train", WORKLOAD))["spec"]

        page = await http.get("/")
        assert token not in page.text
        assert {"default-src 'none'", "frame-ancestors 'none'"} < {*page.headers["Content-Security-Policy"].split("; ")}
        wrong = await http.get("/api/jobs?page=two", headers=own)
        assert (wrong.status_code, "page must be a whole number" in wrong.text) == (400, True)
        assert (await http.post(stop, headers=own | {"Origin": origin})).status_code == 200
        await world.job("train", "Stopped")
        late = await http.post(stop, headers=own)
        assert (late.status_code, late.text) == (409, "job train had already ended: Stopped")
    busy = await cli("ui", "--no-browser", "--port", origin.rpartition(":")[2], code=1)
    assert "already in use; try another --port" in busy.output
