"""The supervisor with small programs, so that these need not wait for MXNet."""

import json
import os
import pty
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import BIN, GPUS, TINY, TRAIN, execute, finish, launcher, marked, start, wait_for

from resattn.base.errors import LaunchError
from resattn.launch.hosts import ssh_hosts
from resattn.launch.plan import Machine, plan_from_environment, plan_job

AWKWARD = ["two words", "it's", '"$HOME"', "`id`; *", "", "ünï\n"]
# Rank 0 gets on a step further than rank 1, and then both wait.
WATCHED = """import os, time; from resattn.distributed.watchdog import Watchdog
watchdog = Watchdog()
if os.environ["DMLC_WORKER_ID"] == "0": watchdog.note_progress()
open("ready" + os.environ["DMLC_WORKER_ID"], "w"); time.sleep(99)"""
EIGHT_GPUS = Machine("10.0.0.1", 32, list("01234567"), 9000)


@pytest.fixture(autouse=True)
def cpu_workers(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture
def one_real_worker(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "".join(GPUS[:1]))
    monkeypatch.setenv("NVIDIA_VISIBLE_DEVICES", "all")


def python(script):
    return [sys.executable, "-c", script]


def test_bpslaunch_keeps_arguments_whole_and_exits_with_the_workers_status():
    script = "import json, sys; print(json.dumps(sys.argv[1:]), flush=True); sys.exit(7)"
    assert json.loads(execute(BIN / "bpslaunch", *python(script), *AWKWARD, status=7).splitlines()[0]) == AWKWARD


def test_bpslaunch_names_the_missing_variables():
    assert "needs DMLC_NUM_SERVER, DMLC_PS_ROOT_URI" in execute(
        BIN / "bpslaunch", "true", status=2, DMLC_NUM_WORKER="2"
    )


def test_bpslaunch_names_a_missing_program():
    assert "nonesuch: No such file" in execute(BIN / "bpslaunch", "nonesuch", status=2)


def test_bpslaunch_gives_each_of_eight_gpus_its_place():
    environments = [process.env for process in plan_from_environment(["x"], EIGHT_GPUS, {})]
    shared = {"DMLC_ROLE": "worker", "DMLC_NUM_WORKER": "1", "DMLC_WORKER_ID": "0", "BYTEPS_LOCAL_SIZE": "8"}
    shared |= {"CUDA_VISIBLE_DEVICES": "0,1,2,3,4,5,6,7", "OMP_NUM_THREADS": "4", "NCCL_SOCKET_IFNAME": "lo"}
    assert environments == [{**shared, "BYTEPS_LOCAL_RANK": str(rank)} for rank in range(8)]


def test_a_gpu_host_is_one_byteps_worker():
    other = Machine("10.0.0.2", 32, EIGHT_GPUS.gpus)
    _, second = plan_job(["x"], [EIGHT_GPUS, other], [None, None], None)
    assert [process.name for process in second] == ["server 1", *(f"rank {rank}" for rank in range(8, 16))]
    expected = {
        "DMLC_WORKER_ID": "1",
        "DMLC_NUM_WORKER": "2",
        "DMLC_PS_ROOT_URI": "10.0.0.1",
        "DMLC_NODE_HOST": "10.0.0.2",
    }
    assert expected.items() <= second[-1].env.items()


def test_a_single_gpu_host_needs_no_server_or_scheduler():
    assert len(plan_job(["x"], [EIGHT_GPUS], [None], None)[0]) == 8


def test_each_cpu_process_is_a_worker_with_its_share_of_the_cores():
    (cpu,) = plan_job(["x"], [Machine("127.0.0.1", 12)], [3], 2)
    assert [(p.env["DMLC_WORKER_ID"], p.env["OMP_NUM_THREADS"]) for p in cpu[3:]] == [
        ("0", "4"),
        ("1", "4"),
        ("2", "4"),
    ]


def test_hosts_with_unequal_gpus_are_refused():
    other = Machine("10.0.0.2", 32, EIGHT_GPUS.gpus)
    with pytest.raises(LaunchError, match="equally many GPUs"):
        plan_job(["x"], [EIGHT_GPUS, other], [None, 4], None)


def leftovers(job):
    return [*marked(), *Path("/tmp").glob(f"resattn-{job}*"), *Path("/dev/shm").glob(f"*{job}")]


def test_one_failure_ends_everything_and_shows_its_last_lines():
    script = 'touch /dev/shm/BytePS_ShM_0_$RESATTN_JOB; echo $RESATTN_JOB > job; sleep 99 & [ $DMLC_WORKER_ID = 0 ] && wait; printf "my last words"; exit 5'
    output = execute(*launcher("-n", 2), "sh", "-c", script, status=5)
    assert "[rank 1] my last words\nresattn: rank 1 exited with status 5" in output
    wait_for(lambda: not leftovers(Path("job").read_text().strip()), 10)


@pytest.mark.parametrize("victim", ["launcher", "agent"])
def test_nothing_is_left_when_the_launcher_or_its_agent_is_killed(victim):
    job = start(*launcher("-n", 2), "sh", "-c", "sleep 99 & wait")
    name = wait_for(lambda: marked(DMLC_WORKER_ID="1")[1:])[0].info["environ"]["RESATTN_JOB"]
    (job if victim == "launcher" else psutil.Process(job.pid).children()[0]).kill()
    finish(job, -9 if victim == "launcher" else 1)
    wait_for(lambda: not leftovers(name), 10)


@pytest.mark.parametrize(
    ("frozen", "message"),
    [
        ({"DMLC_WORKER_ID": "1"}, "rank 1 on localhost is frozen"),
        ({"DMLC_ROLE": "server"}, "server 0 on localhost is frozen"),
        (None, "rank 1 on localhost is stuck"),
    ],
)
def test_whoever_holds_up_the_job_is_named(frozen, message):
    job = start(*launcher("-n", 2, "--timeout", 5), *python(WATCHED))
    wait_for(lambda: Path("ready0").exists() and Path("ready1").exists())
    for process in marked(**frozen) if frozen else []:
        wait_for(Path(process.info["environ"]["RESATTN_HEARTBEAT"]).exists)
        process.send_signal(signal.SIGSTOP)
    assert message in finish(job, 124)
    assert not marked()


def test_a_worker_that_never_arrives_is_named():
    late = ["sh", "-c", '[ $DMLC_WORKER_ID = 0 ] || sleep 99; exec "$@"', "-"]
    assert "rank 1 on localhost never arrived" in execute(
        *launcher("-n", 2, "--timeout", 4), *late, *python(WATCHED), status=124
    )


def test_under_plain_bpslaunch_a_worker_without_its_cluster_gives_up(shapes, one_real_worker):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        env = {"DMLC_NUM_WORKER": "2", "DMLC_WORKER_ID": "0", "DMLC_NUM_SERVER": "1", "DMLC_NODE_HOST": "127.0.0.1"}
        env |= {"DMLC_PS_ROOT_URI": "127.0.0.1", "DMLC_PS_ROOT_PORT": str(unanswered.getsockname()[1])}
        output = execute(BIN / "bpslaunch", *TRAIN, *TINY, "--data", shapes, status=124, RESATTN_TIMEOUT="3", **env)
    assert "no progress for 3 s" in output


@pytest.mark.parametrize(("status", "attempts"), [(1, "0\n1\n2\n"), (2, "0\n")])
def test_failures_are_restarted_and_refusals_are_not(status, attempts):
    execute(*launcher("--max-restarts", 2), "sh", "-c", f"echo $RESATTN_RESTART >> tries; exit {status}", status=status)
    assert Path("tries").read_text() == attempts


def test_a_terminal_gets_a_progress_bar_with_the_expected_end(shapes, one_real_worker):
    ours, theirs = pty.openpty()
    subprocess.run(["stty", "cols", "100", "rows", "30"], stdin=theirs, check=True)
    job = subprocess.Popen([BIN / "bpslaunch", *TRAIN, *TINY, "--device", "auto", "--data", shapes], stdout=theirs)
    os.close(theirs)
    shown = b""
    while b"Log: " not in shown:
        shown += os.read(ours, 1 << 16)
    assert job.wait() == 0 and b"left, ends " in shown


def test_host_files_are_read_as_people_type_them():
    Path("hosts").write_text(
        "\ufeff# my hosts\r\n\r\nme@a  Slots = 2 # big\r\n b:3\r\nc\t4 address=10.1.0.3\r\nd", newline=""
    )
    hosts = ssh_hosts(Path("hosts"), "ssh -p 22", None)
    assert [(h.name, h.count, h.address) for h in hosts] == [
        ("me@a", 2, None),
        ("b", 3, None),
        ("c", 4, "10.1.0.3"),
        ("d", None, None),
    ]


@pytest.mark.parametrize("text", ["-oProxyCommand=x", "a b", "a slots=0", "a 1 2", "a\na", ""])
def test_a_faulty_host_file_is_refused(text):
    Path("hosts").write_text(text)
    with pytest.raises(LaunchError, match="^hosts: "):
        ssh_hosts(Path("hosts"), "ssh", None)


def test_a_dry_run_prints_commands_that_a_shell_reads_back(cli):
    Path("hosts").write_text("one slots=2\ntwo")
    printed = cli("launch", "--hosts", "hosts", "--dry-run", "--", "printf", "[%s]", *AWKWARD[:4]).out
    assert "# two, through: ssh " in printed and "DMLC_PS_ROOT_URI=one" in printed
    assert execute("sh", "-c", printed.splitlines()[-1]) == "".join(f"[{word}]" for word in AWKWARD[:4])
