"""Put a loop together for a task, and run it."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from mxnet.gluon.parameter import DeferredInitializationError

from engine.cluster.interface import Cluster
from engine.config.parsing import to_plain
from engine.config.settings import Settings
from engine.errors import EngineError, Stopped
from engine.loop.events import Listener, Phases
from engine.loop.loop import Loop
from engine.loop.state import Judge
from engine.loop.task import Network, Task
from engine.record.folder import RunFolder
from engine.record.log import TextLog
from engine.record.profiler import Profiler
from engine.record.reports import JsonLines, ProgressBar, TensorBoard
from engine.record.snapshots import Snapshots
from engine.update import batch_norm
from engine.update.scaler import LossScaler
from engine.update.schedule import Schedule, peak_rate
from engine.update.updater import Updater
from net.blocks import batch_norms, count_trainable

_MAY_DIFFER_BY_HOST = ("data", "device", "log_dir", "workers", "init_from", "pretrained")


@dataclass(frozen=True)
class Result:
    best: float  # the monitored value of the best checkpoint
    save_dir: Path  # on rank 0's host
    log: Path


def fit(task: Task, settings: Settings, cluster: Cluster) -> Result:
    """Train to the end, from rank 0's weights or from the checkpoint that `settings` name."""
    options = {name: value for name, value in to_plain(settings).items() if name not in _MAY_DIFFER_BY_HOST}
    cluster.require_same({**options, **task.identity, "batches an epoch": task.batches_per_epoch})
    if task.batches_per_epoch < settings.accumulate:
        raise EngineError(
            f"--accumulate {settings.accumulate} is more than an epoch's {task.batches_per_epoch} batches"
        )
    judge = Judge(task, settings)
    network = _prepare_net(task, settings, cluster)
    with ExitStack() as resources:
        folder = resources.enter_context(closing(RunFolder(settings, task.name))) if cluster.rank == 0 else None
        if folder and not folder.start and task.initialize and (note := task.initialize()):
            folder.notes.append(note)
        snapshots = Snapshots(task, settings, cluster, folder)
        updater = Updater(task.net, settings, cluster, LossScaler() if settings.float16 else None)
        state, tally = snapshots.restore(updater)
        peak = peak_rate(settings, task.batch_size, cluster.size)
        log, phases, listeners = None, Phases(), list[Listener]()
        if folder:
            folder.begin(state.best_checkpoint)
            log = TextLog(folder.log, judge.headline, settings.log_period)
            log.introduce(task, settings, cluster.size, count_trainable(task.net), folder.notes, resumed=state.step > 0)
            phases = Profiler(folder.path / "profile.json", log.write, state.progress) if settings.profile else phases
            listeners = [log, JsonLines(folder.metrics), ProgressBar(state.progress), phases]
            listeners += [TensorBoard(folder.path, task, state.step)] if settings.tensorboard else []
        for listener in listeners:
            resources.callback(listener.close)
        save_dir, log_path = cluster.from_root(lambda: [str(folder.path), str(folder.log)] if folder else [])
        try:
            Loop(
                task=task,
                network=network,
                settings=settings,
                cluster=cluster,
                updater=updater,
                schedule=Schedule(settings, peak, state.steps_per_epoch, state.total_steps),
                judge=judge,
                state=state,
                tally=tally,
                listeners=listeners,
                phases=phases,
                save=lambda tally, keep: snapshots.save(updater, state, tally, keep),
                wants_stop=resources.enter_context(_catching_signals()),
            ).run()
        except Stopped:
            if log:
                log.write(f"Stopped and saved at step {state.step}. To go on, add: --save-dir {save_dir} --resume")
            raise
        if log:
            log.conclude(state, judge.headline_rises)
    assert state.best is not None  # the last step always validates
    return Result(state.best, Path(save_dir), Path(log_path))


def _prepare_net(task: Task, settings: Settings, cluster: Cluster) -> Network:
    net = task.net
    try:
        for parameter in net.collect_params().values():
            parameter.data()
    except DeferredInitializationError:
        net(*next(iter(task.train_batches(0, 0))).inputs)
    if settings.batch_norm != "local" and not batch_norms(net):
        raise EngineError(f"--batch-norm {settings.batch_norm} has no effect on a net without BatchNorm")
    if settings.float16:
        net.cast("float16")
    if settings.batch_norm == "frozen":
        batch_norm.freeze(net)
    synchronised = settings.batch_norm == "sync" and cluster.size > 1
    if synchronised:
        batch_norm.synchronise(net, cluster)
    network = task.accelerate(net) if task.accelerate and not synchronised else net
    net.hybridize(not synchronised, static_alloc=True, static_shape=True)
    return network


@contextmanager
def _catching_signals() -> Iterator[Callable[[], bool]]:
    """Turn SIGTERM and Ctrl-C into a wish that the loop asks for. A second Ctrl-C is not caught."""
    wish = threading.Event()
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()

    def catch(number: int, _: object) -> None:
        wish.set()
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    before = {number: signal.signal(number, catch) for number in numbers}
    try:
        yield wish.is_set
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
