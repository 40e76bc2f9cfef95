"""The one training loop. It knows neither CIFAR nor DALI nor BytePS."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import mxnet as mx
import numpy as np
from mxnet.ndarray import NDArray

from resattn.base.errors import DivergedError, EngineError, Stopped
from resattn.config.settings import Settings
from resattn.distributed.cluster import Cluster
from resattn.loop.events import Callback, PhaseMarker, Report
from resattn.loop.metric_accumulator import MetricAccumulator, score
from resattn.loop.monitor import Monitor
from resattn.loop.own_callback import OwnCallback
from resattn.loop.run_info import RunInfo
from resattn.loop.state import RunState, Triggers
from resattn.loop.task import Batch, Network, Targets, Task, Tensors, forward
from resattn.optim.lr_scheduler import adjusted_lr
from resattn.optim.updater import Updater

_STOP_DELAY = 2  # steps: one carries a callback's request to the other ranks, which read it during the next


@dataclass(frozen=True)
class _QueuedStep:
    step: int  # the updates before it
    results: list[tuple[Tensors, Targets, NDArray]]
    signals: NDArray  # summed over the workers: a signal's request to stop, a callback's, and the loss


@dataclass(kw_only=True)
class Loop:
    task: Task
    network: Network
    settings: Settings
    cluster: Cluster
    updater: Updater
    schedule: Callable[[int], float]  # the learning rate of a step
    info: RunInfo
    monitor: Monitor
    state: RunState
    accumulator: MetricAccumulator
    callbacks: Sequence[Callback]
    own_callback: OwnCallback | None  # None except on rank 0
    phases: PhaseMarker
    save: Callable[
        [MetricAccumulator, bool], None
    ]  # (the epoch's metrics so far, whether this is a periodic checkpoint)
    wants_stop: Callable[[], bool]
    _queued: _QueuedStep | None = None
    _stopping: bool = False
    _lr: float = 0.0
    _clock: float = field(default_factory=time.perf_counter)

    def run(self) -> None:
        state = self.state
        if (self.settings.val_first or not state.total_steps) and state.peak is None:
            self._handle(Triggers(epoch_end=False, validation=True, report=True, periodic_checkpoint=False))
        while not state.is_finished(self.settings):
            epoch, done = divmod(state.step, state.steps_per_epoch)
            batches = iter(self.task.train_batches(epoch, done * self.settings.accumulate))
            while state.progress.epoch == epoch and not state.is_finished(self.settings):
                self._step(batches)
                self._handle(Triggers.after(state, self.settings))

    def _step(self, batches: Iterator[Batch]) -> None:
        state, results, further = self.state, [], self.info.training_net
        if self.info.is_stochastic:
            seeds = np.random.SeedSequence([self.settings.seed, self.cluster.rank, state.step])
            mx.random.seed(int(seeds.generate_state(1)[0] >> 1), self.cluster.device)
        for _ in range(self.settings.accumulate):
            with self.phases.phase("data"):
                batch = self._fetch(batches)
            with self.phases.phase("compute"):
                with mx.autograd.record():
                    outputs = forward(self.network, batch, self._dtype)
                    losses = self.task.loss(
                        further.for_loss(outputs) if further else outputs, batch.targets, state.progress
                    )
                self.updater.backward(losses)
            results.append((outputs[:1] if further else outputs, batch.targets, losses))
            state.epoch_samples += self.task.batch_size * self.cluster.size
        with self.phases.phase("exchange"):
            self.updater.exchange()
            requests = self.wants_stop(), state.stop_at is not None
            flags = [mx.nd.full(1, int(request), self.cluster.device) for request in requests]
            loss = mx.nd.add_n(*(losses.mean() for _, _, losses in results))
            signals = self.cluster.sum("signals", mx.nd.concat(*flags, loss, dim=0))
        with self.phases.phase("update"):
            self._lr = self._learning_rate()
            self.updater.apply(self._lr)
        # The previous step's metrics are read while this one runs, so the device never waits for them.
        self._read_queued()
        self._queued = _QueuedStep(state.step, results, signals)
        state.step += 1
        for callback in self.callbacks:
            callback.on_step(state.progress)
        if self.own_callback:
            self.own_callback.on_step(state.progress)
            if self.own_callback.should_stop:
                self._stop_soon(state.step)

    def _stop_soon(self, asked_at: int) -> None:
        if self.state.stop_at is None:
            self.state.stop_at = asked_at + _STOP_DELAY

    def _learning_rate(self) -> float:
        lr = float(self.schedule(self.state.step))
        if self.task.schedule:
            return lr
        return adjusted_lr(lr, self.settings, self.state.progress, self.state.plateau.drops)

    def _handle(self, due: Triggers) -> None:
        """Validate, report and save, as far as each is due."""
        if not (due.report or due.periodic_checkpoint or self._stopping):
            return
        self._read_queued()
        if not self.updater.is_finite():
            self._raise_diverged("a weight or BatchNorm statistic")
        self._count_time(training=True)
        improved = due.report and self._report(due)
        finished = self.state.is_finished(self.settings)
        if self.state.step % self.state.steps_per_epoch == 0:
            self.accumulator = MetricAccumulator(self.task.metrics)
            self.state.start_epoch()
        if improved or finished or due.epoch_end or due.periodic_checkpoint or self._stopping:
            self.save(self.accumulator, due.periodic_checkpoint)
        self._count_time(training=False, in_epoch=not due.epoch_end)
        if self._stopping and not finished:
            raise Stopped

    def _report(self, due: Triggers) -> bool:
        state = self.state
        trained = self.accumulator.result(self.cluster) if state.step else {}
        values = {f"train_{name}": value for name, value in trained.items()}
        improved = False
        if due.validation:
            values |= {f"val_{name}": value for name, value in self.validate(self.network).items()}
            improved = self.monitor.observe(values, state)
        self._count_time(training=False)
        final = state.is_finished(self.settings)
        report = Report(
            epoch=max(state.step - 1, 0) // state.steps_per_epoch,
            step=state.step,
            epochs_done=state.step / state.steps_per_epoch,
            epoch_end=due.epoch_end or final,
            final=final,
            lr=self._lr,
            speed=state.epoch_samples / state.epoch_train_seconds,
            data_wait=state.epoch_data_seconds / state.epoch_train_seconds,
            time=state.epoch_seconds,
            run_time=state.run_seconds,
            values=values,
        )
        if self.settings.callback:
            report = self._ask_own_callback(report, due.validation)
        for callback in self.callbacks:
            callback.on_report(report)
        return improved

    def _ask_own_callback(self, report: Report, has_validated: bool) -> Report:
        """A run ends with a validation, so only after one can it stop at once."""
        own = self.own_callback
        report = own.extend(report) if own else report
        if report.final or not self.cluster.broadcast_json(lambda: bool(own and own.should_stop)):
            return report
        if not has_validated:
            self._stop_soon(report.step)
            return report
        self.state.stop_at = report.step
        return replace(report, epoch_end=True, final=True)

    def validate(self, network: Network) -> dict[str, Any]:
        task = self.task
        with self.updater.eval_weights():
            loss, progress = task.val_loss or task.loss, self.state.progress
            metrics = [*task.metrics, *self.info.val_metrics]
            return score(network, task.val_batches(), loss, metrics, progress, self.cluster, self._dtype)

    def _fetch(self, batches: Iterator[Batch]) -> Batch:
        start = time.perf_counter()
        if (batch := next(batches, None)) is None:
            raise EngineError(f"train_batches ended before batches_per_epoch, {self.task.batches_per_epoch}")
        self.state.epoch_data_seconds += time.perf_counter() - start
        return batch

    def _read_queued(self) -> None:
        if self._queued:
            stop_requests, callback_request, loss = self._queued.signals.asnumpy()
            if not math.isfinite(loss):
                self._raise_diverged("the loss")
            self._stopping |= bool(stop_requests)
            if callback_request:
                self._stop_soon(self._queued.step)
            for outputs, targets, losses in self._queued.results:
                self.accumulator.add(outputs, targets, losses)
            self._queued = None

    def _raise_diverged(self, what: str) -> NoReturn:
        step = self.state.step
        raise DivergedError(
            f"{what} turned NaN or infinite at step {step}; the checkpoints are untouched. Try a lower --lr"
        )

    def _count_time(self, training: bool, in_epoch: bool = True) -> None:
        now = time.perf_counter()
        elapsed, self._clock = now - self._clock, now
        self.state.run_seconds += elapsed
        if in_epoch:
            self.state.epoch_seconds += elapsed
        if training:
            self.state.epoch_train_seconds += elapsed

    @property
    def _dtype(self) -> str:
        return "float16" if self.settings.float16 else "float32"
