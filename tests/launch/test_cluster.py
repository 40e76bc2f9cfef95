"""Real ssh and real Slurm: `make test-cluster`, as root, with openssh-server, iproute2, nftables, slurm-wlm and munge."""

import getpass
import json
import os
import re
import shlex
import signal
import socket
import stat
import subprocess
from pathlib import Path

import psutil
import pytest
from network import Network
from support import BIN, ROOT, TINY, TRAIN, execute, finish, launcher, log_of, outcome, start, wait_for

pytestmark = pytest.mark.cluster
AWKWARD = ["two words", "it's", '"$HOME"', "`id`; *", ""]
LONG = [*TINY, "--epochs", "25", "--mix-up"]


@pytest.fixture
def network(tmp_path):
    with Network(tmp_path, 2) as made:
        yield made


def over_ssh(network, *flags):
    return [*network.hosts[0].enter, *launcher(*network.launch_flags(), *flags)]


def running_job(network):
    variables = (psutil.Process(pid).environ() for pid in network.hosts[1].processes())
    return next(each["RESATTN_JOB"] for each in variables if "RESATTN_JOB" in each)


def nothing_left(network, job):
    names = {psutil.Process(pid).name() for host in network.hosts for pid in host.processes() if psutil.pid_exists(pid)}
    return names == {"sshd"} and not list(Path("/tmp").glob(f"resattn-{job}*"))


def test_arguments_cross_ssh_unchanged(network):
    output = execute(*over_ssh(network), "python", "-c", "import json, sys; print(json.dumps(sys.argv[1:]))", *AWKWARD)
    assert sorted(output.splitlines()) == [json.dumps(AWKWARD), f"[rank 1] {json.dumps(AWKWARD)}"]


def test_a_partition_is_named_and_the_healed_job_ends_on_the_same_bits(network, shapes):
    training = [*TRAIN, *LONG, "--data", shapes]
    execute(*launcher("-n", 2), *training, "--save-dir", "whole", "--resume", "last")
    job = start(*over_ssh(network, "--timeout", 15), *training, "--save-dir", "cut", "--resume", "last")
    wait_for(Path("cut/last").exists)
    name = running_job(network)
    network.hosts[1].run(
        "nft",
        "table ip cut { chain in { type filter hook input priority 0; policy drop; }; chain out { type filter hook output priority 0; policy drop; }; }",
    )
    assert re.search(r"rank 1.* frozen or cut off", finish(job, 124).splitlines()[-1])
    network.hosts[1].run("nft", "delete table ip cut")
    wait_for(lambda: nothing_left(network, name), 40)
    execute(*over_ssh(network), *training, "--save-dir", "cut", "--resume", "last")
    assert outcome("cut") == outcome("whole")


def test_killing_the_launcher_clears_every_host(network):
    job = start(*over_ssh(network), "sh", "-c", "touch up$DMLC_WORKER_ID; sleep 99")
    wait_for(lambda: Path("up0").exists() and Path("up1").exists())
    name = running_job(network)
    job.send_signal(signal.SIGKILL)
    finish(job, -9)
    assert wait_for(lambda: nothing_left(network, name), 10)


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """Two nodes on loopback, in a network namespace, since Slurm's daemons listen on every address."""
    for name in "state", "spool-n1", "spool-n2":
        (tmp_path / name).mkdir()
    (tmp_path / "munge.key").write_bytes(os.urandom(64))
    (tmp_path / "munge.key").chmod(0o600)
    host = socket.gethostname().partition(".")[0]
    (tmp_path / "slurm.conf").write_text(f"""
        ClusterName=test
        SlurmctldHost={host}(127.0.0.1)
        SlurmUser={getpass.getuser()}
        AuthInfo=socket={tmp_path}/munge.socket,cred_expire=5
        StateSaveLocation={tmp_path}/state
        SlurmdSpoolDir={tmp_path}/spool-%n
        SlurmctldPidFile={tmp_path}/ctld.pid
        SlurmdPidFile={tmp_path}/%n.pid
        SlurmctldLogFile={tmp_path}/ctld.log
        SlurmdLogFile={tmp_path}/%n.log
        ProctrackType=proctrack/linuxproc
        SlurmdParameters=config_overrides
        SchedulerParameters=sched_interval=1,batch_sched_delay=0
        SelectType=select/cons_tres
        GresTypes=gpu
        PreemptType=preempt/partition_prio
        PreemptMode=REQUEUE
        NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port=17001 CPUs=1 Gres=gpu:2
        NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port=17002 CPUs=1 Gres=gpu:2
        PartitionName=all Nodes=n1,n2 Default=YES State=UP
        PartitionName=urgent Nodes=n1,n2 PriorityTier=2 State=UP
    """)
    for number in 0, 1:  # to Slurm, any device is a GPU; these are two more of /dev/null
        os.mknod(tmp_path / f"gpu{number}", stat.S_IFCHR | 0o600, os.stat(os.devnull).st_rdev)
    (tmp_path / "gres.conf").write_text(f"Name=gpu File={tmp_path}/gpu[0-1]\n")
    (tmp_path / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # nothing uses it, and detection would fail
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    monkeypatch.setenv("PATH", f"{BIN}:{os.environ['PATH']}")
    munge = [
        "munged",
        "-F",
        "--force",
        *(f"--{key}={tmp_path}/munge.{key[:3]}" for key in ("key-file", "pid-file", "seed-file")),
    ]
    with Network(tmp_path, 1) as network:  # which ends the daemons too
        enter = network.hosts[0].enter
        for daemon in (
            [*munge, f"--socket={tmp_path}/munge.socket"],
            ["slurmctld", "-D"],
            ["slurmd", "-D", "-N", "n1"],
            ["slurmd", "-D", "-N", "n2"],
        ):
            subprocess.Popen([*enter, *daemon], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            wait_for((tmp_path / "munge.socket").exists, 10)

        def call(*command):
            return subprocess.run([*enter, *map(str, command)], capture_output=True, text=True).stdout.strip()

        wait_for(lambda: call("sinfo", "-h", "-o", "%D %T") == "2 idle", 30)
        yield call


def has_state(slurm, job, *facts):
    shown = slurm("scontrol", "show", "job", job).split()
    return all(fact in shown for fact in facts)


def test_a_slurm_job_saves_requeues_and_ends_on_the_same_bits(slurm, shapes):
    execute(*launcher("-n", 2), *TRAIN, *LONG, "--data", shapes, "--save-dir", "whole")
    job = slurm(
        "sbatch",
        "--parsable",
        "--nodes=2",
        ROOT / "launch/train.sbatch",
        *LONG,
        "--data",
        shapes,
        "--log-dir",
        "it's $HERE",
    )
    run, console = Path(f"runs/slurm-{job}"), Path(f"slurm-{job}.out")
    wait_for((run / "last").exists)
    slurm("scancel", "--batch", "--signal=TERM", job)
    wait_for(lambda: has_state(slurm, job, "Restarts=1"))
    wait_for(lambda: has_state(slurm, job, "JobState=COMPLETED"))
    assert "Stopped and saved" in console.read_text() and "Resuming from" in log_of(run)
    assert outcome(run) == outcome("whole") and len(os.listdir("it's $HERE")) == 1


def test_a_pre_empted_job_goes_on_and_a_cancelled_one_stays_cancelled(slurm, shapes):
    endless = [*TINY, "--epochs", 100_000, "--data", shapes]
    job = slurm("sbatch", "--parsable", "--nodes=2", ROOT / "launch/train.sbatch", *endless)
    console = Path(f"slurm-{job}.out")
    wait_for(Path(f"runs/slurm-{job}/last").exists)
    slurm("sbatch", "--partition=urgent", "--nodes=2", "--wrap=true")
    wait_for(lambda: has_state(slurm, job, "Restarts=1", "JobState=RUNNING"))
    wait_for(lambda: "[Epoch" in console.read_text().partition("Resuming from")[2])
    slurm("scancel", job)
    wait_for(lambda: not has_state(slurm, job, "JobState=RUNNING") and not has_state(slurm, job, "JobState=COMPLETING"))
    assert has_state(slurm, job, "Restarts=1", "JobState=CANCELLED")
    assert console.read_text().count("Stopped and saved") == 2


def test_each_node_gets_its_own_gpus_however_the_job_asked_for_them(slurm):
    command = shlex.join([*launcher(), "sh", "-c", "echo $SLURMD_NODENAME:$CUDA_VISIBLE_DEVICES"])
    for request, variables, gpus in [
        ("--gres=gpu:2", "", "0,1"),
        ("--gres=gpu:1", "", "0"),
        ("--gpus=4", "", "0,1"),
        ("--gpus=4 --exclusive", "SLURM_EXCLUSIVE=", "0,1"),
        ("--gpus-per-node=2 --ntasks-per-node=1", "", "0,1"),
        ("--gpus-per-task=2 --ntasks=2", "", "0,1"),
        ("--exclusive", "", "0,1"),
    ]:
        slurm("sbatch", "--wait", "--nodes=2", "--output=said", *request.split(), f"--wrap={variables} {command}")
        said = [line for line in Path("said").read_text().splitlines() if "lacks support for cpu binding" not in line]
        assert sorted(said) == [f"[rank 1] n2:{gpus}", f"n1:{gpus}"], request
