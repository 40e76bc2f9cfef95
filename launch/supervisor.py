"""Runs a job through an agent on each host. One failure ends all of it, and it may then start again."""

import os
import secrets
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from resattn.base.errors import LaunchError
from resattn.launch import protocol
from resattn.launch.channel import Channel
from resattn.launch.console import Console
from resattn.launch.hosts import Host
from resattn.launch.leftovers import kill_groups, remove_scratch
from resattn.launch.liveness import Liveness
from resattn.launch.plan import Machine, Process

_FORWARDED = ("OMP_", "MXNET_", "BYTEPS_", "NCCL_", "DALI_", "PS_", "HF_")
_AGENT_EXIT_SECONDS = 3


@dataclass
class Job:
    hosts: list[Host]
    plan: Callable[[list[Machine]], list[list[Process]]]
    timeout: float = protocol.DEFAULT_TIMEOUT
    max_restarts: int = 0
    id: str = field(default_factory=lambda: secrets.token_hex(6))
    signals: list[int] = field(default_factory=list)  # those received

    def run(self) -> int:
        """The status to exit with. SIGTERM or Ctrl-C asks the workers to save and stop; a second Ctrl-C kills them."""
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, lambda received, _: self.signals.append(received))
        for restart in range(self.max_restarts + 1):
            if restart:
                Console.print_message(f"restart {restart} of {self.max_restarts}")
            attempt = _Attempt(self, restart)
            try:
                status = attempt.run()
            finally:
                attempt.end()
            if status in (0, protocol.REFUSED, protocol.STOPPED) or self.signals:
                break
        return status


class _AgentConnection:
    """The agent of one host."""

    def __init__(self, host: Host) -> None:
        self.host = host
        try:
            # In a session of its own, it outlives a Ctrl-C or a kill of the launcher's group, and cleans up.
            self.process = subprocess.Popen(
                host.agent, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
            )
        except OSError as error:
            raise LaunchError(f"{host.agent[0]}: {error.strerror}") from error
        assert self.process.stdin and self.process.stdout
        self.stdin, self.stdout = self.process.stdin, self.process.stdout
        self.channel = Channel(self.stdout.fileno(), self.stdin.fileno())
        self.last_heard = time.monotonic()
        self.machine: Machine | None = None
        self.names: list[str] = []
        self.groups: list[int] = []

    def send(self, **message: Any) -> None:
        with suppress(BrokenPipeError):  # its end of file follows
            self.channel.send(**message)


class _Attempt:
    def __init__(self, job: Job, restart: int) -> None:
        self._job, self._restart = job, restart
        self._agents: list[_AgentConnection] = []
        self._selector = selectors.DefaultSelector()
        self._liveness = Liveness()
        self._console = Console(prefixed=True)
        self._running: dict[str, Process] = {}
        self._status: int | None = None
        self._stopping = self._saved = False

    def run(self) -> int:
        for host in self._job.hosts:
            agent = _AgentConnection(host)
            self._agents.append(agent)
            self._selector.register(agent.stdout, selectors.EVENT_READ, agent)
        pinged = time.monotonic()
        while self._status is None:
            for key, _ in self._selector.select(0.1):
                self._read(key.data)
            if time.monotonic() - pinged > protocol.HEARTBEAT_SECONDS:
                pinged = time.monotonic()
                for agent in self._agents:
                    agent.send()
            self._check_signals()
            self._check_silence()
        return self._status

    def end(self) -> None:
        for agent in self._agents:
            agent.stdin.close()  # the agent's cue to kill everything
        deadline = time.monotonic() + _AGENT_EXIT_SECONDS
        for agent in self._agents:
            with suppress(subprocess.TimeoutExpired):
                agent.process.wait(max(0, deadline - time.monotonic()))
            if agent.process.returncode != 0:
                kill_groups([agent.process.pid])
                agent.process.wait()
                if agent.host.is_local:  # the agent could not do it
                    kill_groups(agent.groups)
                    remove_scratch(self._job.id, agent.process.pid)
            agent.stdout.close()
        self._selector.close()

    def _read(self, agent: _AgentConnection) -> None:
        try:
            messages = agent.channel.receive()
        except EOFError:
            self._end_with(protocol.FAILED, f"lost {self._describe(agent)}: its agent has ended")
            return
        agent.last_heard = time.monotonic()
        for message in messages:
            if "refused" in message:
                raise LaunchError(f"{agent.host.name}: {message['refused']}")
            if "hello" in message:
                self._on_hello(agent, message)
            elif "output" in message:
                self._console.show(message["name"], message["stream"], message["output"].encode("latin-1"))
            elif "status" in message:
                self._note_exit(message["name"], message["status"])
            elif "groups" in message:
                agent.groups = message["groups"]
            else:
                self._liveness.record(message["beats"], agent.last_heard)
                if message["wants_stop"] and not self._job.signals:
                    self._job.signals.append(signal.SIGTERM)

    def _on_hello(self, agent: _AgentConnection, message: dict[str, Any]) -> None:
        if not message["byteps"]:
            raise LaunchError(f"{agent.host.name}: BytePS is not installed; run `resattn install-byteps`")
        machine = Machine(**message["hello"])
        agent.machine = replace(machine, address=agent.host.address or machine.address)
        machines = [each.machine for each in self._agents if each.machine]
        if len(machines) == len(self._agents):
            self._start(self._job.plan(machines))

    def _start(self, plans: list[list[Process]]) -> None:
        job = self._job
        env = {name: value for name, value in os.environ.items() if name.startswith(_FORWARDED)}
        env = {name: value for name, value in env.items() if not name.startswith("BYTEPS_LOCAL_")}
        env |= {protocol.JOB: job.id, protocol.RESTART: str(self._restart), protocol.TIMEOUT: str(job.timeout)}
        terminal = os.get_terminal_size() if sys.stdout.isatty() else None
        self._running = {process.name: process for plan in plans for process in plan}
        self._console = Console(prefixed=len(self._running) > 1)
        for agent, plan in zip(self._agents, plans, strict=True):
            agent.names = [process.name for process in plan]
            # A local agent sees the launcher end; a remote one may only hear nothing more.
            patience = float("inf") if agent.host.is_local else job.timeout
            agent.send(start=list(map(asdict, plan)), env=env, cwd=os.getcwd(), terminal=terminal, patience=patience)

    def _note_exit(self, name: str, status: int) -> None:
        process = self._running.pop(name)
        self._console.finish(name)
        self._saved |= status == protocol.STOPPED
        if status == protocol.STALLED:
            culprits = self._liveness.culprits(self._running, name, time.monotonic())
            self._end_as_stalled(culprits or {name: "gave up waiting, and no process is behind"})
        elif status not in (0, protocol.STOPPED):
            how = f"exited with status {status}" if status > 0 else f"was killed by {signal.Signals(-status).name}"
            if self._status is None and status != protocol.REFUSED:
                self._console.repeat_last_lines(name)
            message = "" if status == protocol.REFUSED else f"{name} {how}"  # a refusal has printed its own
            self._end_with(status if status > 0 else 128 - status, message)
        elif not self._running or (process.is_worker and not self._has_workers()):
            self._end_with(protocol.STOPPED if self._saved else 0)

    def _has_workers(self) -> bool:
        return any(process.is_worker for process in self._running.values())

    def _check_signals(self) -> None:
        if not (signals := self._job.signals):
            return
        if signals.count(signal.SIGINT) > 1 or not self._has_workers():
            self._end_with(128 + signals[-1])
        elif not self._stopping:
            self._stopping = True
            for agent in self._agents:
                agent.send(stop=True)

    def _check_silence(self) -> None:
        now, timeout = time.monotonic(), self._job.timeout
        if self._selector.select(0):  # reports are waiting, as after the launcher itself was suspended
            return
        for agent in self._agents:
            if now - agent.last_heard > timeout:
                what = "is frozen or cut off" if agent.machine else "never arrived"
                self._end_with(protocol.STALLED, f"{self._describe(agent)} {what} (time-out {timeout:g} s)")
        if silent := self._liveness.silent(self._running, now, timeout):
            self._end_as_stalled(silent)

    def _end_as_stalled(self, culprits: dict[str, str]) -> None:
        hosts = {name: agent.host.name for agent in self._agents for name in agent.names}
        named = "; ".join(f"{name} on {hosts[name]} {what}" for name, what in culprits.items())
        self._end_with(protocol.STALLED, f"{named} (time-out {self._job.timeout:g} s)")

    def _end_with(self, status: int, message: str = "") -> None:
        """Only the first cause counts; the others follow from it."""
        if self._status is None:
            self._status = status
            if message:
                Console.print_message(message)

    @staticmethod
    def _describe(agent: _AgentConnection) -> str:
        return agent.host.name + (f" ({', '.join(agent.names)})" if agent.names else "")
