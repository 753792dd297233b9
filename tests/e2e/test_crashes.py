"""torchrun on real pods: one rank hangs, or dies of an ECC error. The error is only printed; there is no GPU."""

import json

import pytest

from tests.e2e import images
from tests.e2e.fleet import CLAIM
from tests.e2e.jobs import Jobs, container, example

ECC = "CUDA error: uncorrectable ECC error encountered"
TRAINING = f"""
import json, os, pathlib, signal, time
import torch, torch.distributed as dist

dist.init_process_group("gloo")
torch.manual_seed(0)
rank, path = dist.get_rank(), pathlib.Path("/checkpoints", os.environ["FOURNOS_JOB_NAME"])
model = torch.nn.Linear(4, 1)
state = json.loads(path.read_text()) if path.exists() else {{"step": 0}}
if state["step"]:
    model.load_state_dict({{name: torch.tensor(value) for name, value in state["weights"].items()}})
model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for step in range(state["step"] + 1, 41):
    if (rank, step, os.environ["FOURNOS_ATTEMPT"]) == (1, 25, "1"):
        if os.environ["FAULT"] == "hang":
            os.kill(os.getpid(), signal.SIGSTOP)
        if os.environ["FAULT"] == "ecc":
            raise RuntimeError("{ECC}")
    batch = torch.randn(8, 4, generator=torch.Generator().manual_seed(2 * step + rank))
    optimizer.zero_grad()
    loss = (model(batch) - batch.sum(1, keepdim=True)).pow(2).mean()
    loss.backward()
    optimizer.step()
    if rank == 0:
        print("step", step, "loss", loss.item(), flush=True)
    if rank == 0 and step % 10 == 0:
        weights = {{name: value.tolist() for name, value in model.module.state_dict().items()}}
        path.with_suffix(".new").write_text(json.dumps({{"step": step, "weights": weights}}))
        path.with_suffix(".new").replace(path)
    time.sleep(0.1)
dist.destroy_process_group()
"""


@pytest.fixture(scope="module")
def torch_image(clusters):
    clusters.east.load(images.example("torch", "bookworm", conda=["pytorch-cpu 2.13.*", "python 3.12.*"]))


def train(fleet, fault):
    job, jobs = example("torch", hangTimeoutSeconds=30, waitForWorkers=True), Jobs(fleet.hub)
    job["metadata"]["name"] = fault
    job["spec"] |= {"cluster": "east", "env": {"FAULT": fault}, "hardware": {"gpuType": "h100", "gpuCount": 2}}
    volumes = [{"name": CLAIM, "persistentVolumeClaim": {"claimName": CLAIM}}]
    job["spec"]["run"]["launcher"]["template"]["spec"] |= {"volumes": volumes, "terminationGracePeriodSeconds": 5}
    container(job, "launcher").update(
        command=["torchrun", "--no-python", "python", "-c", TRAINING],
        volumeMounts=[{"name": CLAIM, "mountPath": "/checkpoints"}],
    )
    status = jobs.reaches(jobs.submit(job), "Succeeded")
    return status.get("pastAttempts", []), json.loads((fleet.shared / fault).read_text())


@pytest.mark.timeout(900)
def test_a_hang_and_a_bad_gpu_end_with_the_weights_of_an_undisturbed_run(torch_image, fleet):
    attempts, undisturbed = train(fleet, "none")
    assert (attempts, undisturbed["step"]) == ([], 40)

    [crashed], weights = train(fleet, "ecc")
    assert (crashed["cause"], crashed["pod"][-8:], weights) == ("HardwareFailed", "worker-0", undisturbed)
    assert ECC in crashed["evidence"]

    [hung], weights = train(fleet, "hang")
    assert (hung["cause"], weights) == ("Hung", undisturbed)
