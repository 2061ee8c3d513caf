"""Real processes under torchrun. Its store listens on every interface, so they get a network of their own."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

import netsharp as ns

pytestmark = [pytest.mark.linux("needs Linux's signals and namespaces"), pytest.mark.slow]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
LONG = "train pets.csv --net pets.nn --epochs 60 --batch-size 16 --checkpoint-seconds 0.05"
LIMIT = 90
PACED = """
import os, time
from netsharp.cli import main, progress

def epoch_finished(*arguments, usual=progress._Display.epoch_finished):
    time.sleep(0.3 * os.path.exists("slow"))
    usual(*arguments)

progress._Display.epoch_finished = epoch_finished
main()
"""


@contextmanager
def slowly(*folders):
    """For a job of the module `paced`, which then cannot finish before a test has disturbed it."""
    for folder in folders:
        (folder / "paced.py").write_text(PACED)
    (folders[0] / "slow").touch()
    yield
    (folders[0] / "slow").unlink()


def can_unshare():
    with suppress(OSError):
        return not subprocess.run(["unshare", "-n", "ip", "link"], capture_output=True).returncode
    return False


@contextmanager
def process(command, **options):
    """Nothing that it started outlives it."""
    with subprocess.Popen(command, text=True, stdout=-1, stderr=-1, **options) as started:
        try:
            yield started
        finally:
            with suppress(psutil.Error):
                for member in [*psutil.Process(started.pid).children(recursive=True), started]:
                    member.kill()


@contextmanager
def host():
    """The start of a command line that runs in a new network namespace, and the namespace's process."""
    with process(["unshare", "-n", "sh", "-c", "ip link set lo up; echo up; exec sleep 900"]) as holder:
        holder.stdout.readline()
        yield ["nsenter", "-t", str(holder.pid), "-n"], holder.pid


@pytest.fixture
def torchrun(folder):
    with ExitStack() as stack:
        inside = stack.enter_context(host())[0] if can_unshare() else []

        def start(command, *options, ranks=2, module="netsharp"):
            with socket.create_server(("127.0.0.1", 0)) as free:
                place = ["--master-addr", "127.0.0.1", "--master-port", str(free.getsockname()[1])]
            launcher = [*inside, *TORCHRUN, "--nproc-per-node", str(ranks), *place, *options]
            return stack.enter_context(process([*launcher, "-m", "--", module, *command.split()]))

        yield start


@pytest.fixture
def two_machines(folder):
    """Each has a folder and a network namespace, and a cable joins them."""
    if not can_unshare():
        if os.environ.get("CI") == "true":  # containers may lack the right, which no package brings
            pytest.xfail("this machine allows no network namespaces")
        pytest.skip("needs the right to make network namespaces, and iproute2")
    with ExitStack() as stack:
        (first, _), (second, other) = stack.enter_context(host()), stack.enter_context(host())
        cable = f"ip link add cable type veth peer name cable netns {other}"
        subprocess.run([*first, *cable.split()], check=True)
        for number, inside in enumerate((first, second), 1):
            setup = f"ip address add 10.9.0.{number}/24 dev cable && ip link set cable up"
            subprocess.run([*inside, "sh", "-c", setup], check=True)
        (folder / "second").mkdir()
        for name in ("pets.csv", "pets.nn"):
            (folder / "second" / name).write_bytes((folder / name).read_bytes())

        def start(command, module="netsharp", **variables):
            place = "--nnodes 2 --nproc-per-node 1 --master-addr 10.9.0.1 --master-port 29500 --node-rank"
            return [
                stack.enter_context(
                    process(
                        [*inside, *TORCHRUN, *place.split(), str(node), "-m", module, *command.split()],
                        cwd=where,
                        env=os.environ | variables,
                    )
                )
                for node, (inside, where) in enumerate(((first, folder), (second, folder / "second")))
            ]

        start.cut = lambda: subprocess.run([*second, "ip", "link", "set", "cable", "down"], check=True)
        yield start


def finished(job):
    out, err = job.communicate(timeout=LIMIT)
    return job.returncode, out, err


def wait_for(path, job):
    deadline = time.monotonic() + LIMIT
    while not Path(path).exists():
        assert job.poll() is None and time.monotonic() < deadline, finished(job)
        time.sleep(0.01)


def rank_of(job, number):
    ranks = psutil.Process(job.pid).children()
    return next(rank for rank in ranks if rank.environ().get("RANK") == str(number))


def assert_alike(path, other, tolerance=1e-4):
    first, second = (ns.load(name).predictor.arrays for name in (path, other))
    for name, array in first.items():
        np.testing.assert_allclose(second[name], array, atol=tolerance, err_msg=name)


@pytest.mark.parametrize(
    ("options", "ranks"),
    [
        # The table recipe has categories, and a decay that follows the loss of the whole batch.
        ("--class-weight balanced --epochs 3", 2),
        # With so small a batch, a rank often has no row of it, or more than it has room for.
        ("--net pets.nn --batch-size 2 --epochs 2 --device torch-cpu --validation more.csv", 3),
    ],
)
def test_ranks_train_the_model_that_one_does(folder, run, torchrun, options, ranks):
    if "--net" not in options:
        rows = (folder / "pets.csv").read_text().splitlines()
        colours = ["colour", *(["red", "grey", "tan", "grey"] * 30)]
        (folder / "pets.csv").write_text("\n".join(map(",".join, zip(rows, colours, strict=True))))
    alone = run(f"train pets.csv {options} -o one.netsharp")
    code, out, err = finished(torchrun(f"train pets.csv {options} -o all.netsharp", ranks=ranks))
    assert code == 0, err
    assert out.split()[:8] == alone.out.split()[:8] and out.count("Accuracy") == err.count("Saved") == 1
    assert_alike("one.netsharp", "all.netsharp")


def test_a_job_that_loses_ranks_or_is_stopped_ends_with_the_same_bits(folder, torchrun):
    assert finished(torchrun(f"{LONG} -o whole.netsharp"))[0] == 0
    checkpoint = folder / "cut.netsharp.checkpoint"

    with slowly(folder):
        job = torchrun(f"{LONG} -o cut.netsharp --log log.jsonl", module="paced")
        wait_for(checkpoint, job)
        job.send_signal(signal.SIGTERM)
        code, _, err = finished(job)
        assert code and "to go on, run the same command" in err and "error: " not in err

        job = torchrun(f"{LONG} -o cut.netsharp --log log.jsonl", "--max-restarts", "3", module="paced")
        for victim, number in ((1, signal.SIGTERM), (1, signal.SIGKILL), (0, signal.SIGKILL)):
            next(line for line in job.stderr if line.startswith("Resuming"))
            written = checkpoint.stat().st_mtime_ns
            while checkpoint.stat().st_mtime_ns == written and job.poll() is None:
                time.sleep(0.005)
            rank_of(job, victim).send_signal(number)
            if number == signal.SIGTERM:  # they agree to stop, and nobody is left waiting in a sum
                assert "was told to stop" in next(line for line in job.stderr if line.startswith("error: "))
    code, _, err = finished(job)
    assert code == 0, err
    assert (folder / "cut.netsharp").read_bytes() == (folder / "whole.netsharp").read_bytes()
    assert not checkpoint.exists()
    events = map(json.loads, (folder / "log.jsonl").read_text().splitlines())
    assert {event["epoch"] for event in events if event["event"] == "epoch"} == set(range(1, 61))


def test_a_mistake_is_reported_once(torchrun):
    code, _, err = finished(torchrun("train pets.csv --label weight -o m.netsharp"))
    assert code and err.count("error: ") == 1 and "weight" in err


def test_two_machines_share_a_run_and_notice_a_cut_cable(folder, run, two_machines):
    with slowly(folder, folder / "second"):
        jobs = two_machines(f"{LONG} -o both.netsharp", "paced", NETSHARP_RANK_TIMEOUT="10")
        wait_for("both.netsharp.checkpoint", jobs[0])
        two_machines.cut()
    for code, _, err in map(finished, jobs):
        assert code and "error: another rank has ended, or was silent for 10 seconds" in err


def test_two_machines_need_no_shared_folder(folder, run, two_machines):
    run(f"{LONG} -o one.netsharp")
    with slowly(folder, folder / "second"):
        jobs = two_machines(f"{LONG} -o both.netsharp", "paced")
        wait_for("both.netsharp.checkpoint", jobs[0])
        rank_of(jobs[1], 1).kill()
    assert all(code for code, _, _ in map(finished, jobs))

    (code, _, err), (other_code, other_out, other_err) = map(
        finished, two_machines(f"{LONG} -o both.netsharp")
    )
    assert (code, other_code, other_out) == (0, 0, "") and "Resuming" in err and "Epoch" not in other_err
    assert not list((folder / "second").glob("*netsharp*"))
    assert_alike("one.netsharp", "both.netsharp", 1e-3)


def test_machines_with_different_data_are_refused(folder, two_machines):
    with (folder / "second" / "pets.csv").open("a") as file:
        file.write("cat,9,0\n")
    (code, _, _), (other_code, _, err) = map(finished, two_machines(f"{LONG} -o both.netsharp"))
    assert code and other_code and "error: the first rank runs with other data" in err


IN_PYTHON = """
import os, torch, netsharp as ns
rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
ns.train("pets.csv", net="pets.nn", epochs=2, output=f"{ranks}.netsharp")

torch.manual_seed(0)
X, y = torch.randn(50, 4), torch.randn(50, 1)
torch.manual_seed(rank)  # the first rank's weights count
module = torch.nn.Linear(4, 1)
with ns.Trainer(module, torch.nn.MSELoss(), torch.optim.SGD(module.parameters(), 0.1, 0.5)) as trainer:
    losses = trainer.fit(X, y, epochs=2, batch_size=8)
    losses += [trainer.step(X[:9][rank::ranks], y[:9][rank::ranks]) for _ in range(2)]
    trainer.loss = torch.nn.MSELoss(reduction="sum")
    try:
        trainer.fit(X, y) if ranks > 1 else None
    except ns.NetsharpError as error:
        print(error)
torch.save([losses, module.state_dict()], f"{rank} of {ranks}.pt")
"""


def test_ns_train_and_a_trainer_use_the_ranks(folder, torchrun):
    import torch

    (folder / "program.py").write_text(IN_PYTHON)
    job = torchrun("", module="program")
    exec(IN_PYTHON, {})
    code, out, err = finished(job)
    assert code == 0 and "only if the loss is a mean" in out, err
    assert_alike("1.netsharp", "2.netsharp")
    for rank in range(2):
        torch.testing.assert_close(
            torch.load(f"{rank} of 2.pt"), torch.load("0 of 1.pt"), rtol=1e-4, atol=1e-5
        )
