"""One run of a task: its folder, checkpoints and logs around the training loop."""

import math
import re
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from shlex import quote

import mxnet as mx
from mxnet.gluon.parameter import DeferredInitializationError

from resattn.base.errors import EngineError, Stopped
from resattn.base.user_code.part import is_own
from resattn.config.option import flag_of
from resattn.config.parsing import to_dict, with_proposals
from resattn.config.settings import Settings
from resattn.distributed.cluster import Cluster
from resattn.loop.checkpointer import Checkpointer
from resattn.loop.events import Callback, PhaseMarker
from resattn.loop.identity import Identity
from resattn.loop.loggers import JsonLines, ProgressBar, TensorBoard
from resattn.loop.monitor import Monitor
from resattn.loop.own_callback import OwnCallback
from resattn.loop.profiler import Profiler
from resattn.loop.run_code import RunCode, digest_of_net
from resattn.loop.run_folder import RunFolder
from resattn.loop.run_info import RunInfo
from resattn.loop.state_dict import dump_parameters, load_parameters
from resattn.loop.task import Network, Progress, Task, with_mirror
from resattn.loop.text_log import TextLog
from resattn.loop.training_loop import Loop
from resattn.net.compile import compile_net
from resattn.net.graph.blocks import batch_norms, count_trainable
from resattn.net.graph.shapes import finish_by_running
from resattn.optim import batch_norm
from resattn.optim.lr_scheduler import LRSequential, decay, own_schedule, peak_lr, warmup
from resattn.optim.updater import Updater

_MAY_DIFFER_BY_HOST = (
    "data",
    "device",
    "log_dir",
    "workers",
    "init_from",
    "teacher",
    "unlabelled",
    "pretrained",
    "bfloat16",
)
_OPTIONS_REPLACED_BY_TASK = {
    "optimizer": ("optimizer", "momentum", "weight_decay", "legacy_scaling"),
    "schedule": ("schedule", "warmup_epochs", "min_lr"),
}
_NO_GRADIENT = re.compile("Cannot differentiate node|no inputs in computation graph that require gradients")


@dataclass(frozen=True)
class Result:
    best: float  # the monitored value of the best checkpoint
    save_dir: Path  # on rank 0's host
    log: Path

    def __fspath__(self) -> str:
        """A result can be passed wherever a run's folder is expected."""
        return str(self.save_dir)


Initializer = Callable[[], str | None]  # sets a new run's weights, and may return a line for the log


class Run:
    """Enter it, and call `hybridize`, `broadcast_weights`, `restore` and `train` in this order, on every rank."""

    def __init__(self, task: Task, settings: Settings, cluster: Cluster, info: RunInfo) -> None:
        settings = _without_replaced_options(task, settings)
        if part := settings.own("schedule"):
            task = replace(task, schedule=own_schedule(part))
        _check_runnable(task, settings, cluster, info)
        self._task, self._settings, self._cluster, self._info = task, settings, cluster, info
        self._monitor = Monitor(task.metrics, settings)
        self._folder: RunFolder | None = None  # None except on rank 0, like the next two
        self._identity: Identity | None = None
        callback = settings.own("callback")
        self._own_callback = OwnCallback(callback) if callback and cluster.rank == 0 else None
        _prepare_net(task, settings)

    def __enter__(self) -> "Run":
        with ExitStack() as resources:
            if self._cluster.rank == 0:
                self._folder = resources.enter_context(closing(RunFolder(self._settings, self._task.name)))
                self._identity = Identity(
                    self._task, self._info, self._settings, self._cluster.size, self._folder.resume_from
                )
            self._resources = resources.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def hybridize(self, fused: bool = False, bfloat16: bool = False) -> Network:
        """What to call in place of the net. With `fused`, a CPU runs our fused operators."""
        net = self._task.net
        nets = self._info.training_net or net, self._info.validation_net or net
        if self._settings.batch_norm == "sync" and self._cluster.size > 1:
            return batch_norm.synchronise(nets[0], self._cluster, nets[1])
        if nets[0] is nets[1]:
            return compile_net(net, fused, bfloat16)
        training, validating = (compile_net(each, fused, bfloat16) for each in nets)
        return lambda *inputs: (training if mx.autograd.is_training() else validating)(*inputs)

    def broadcast_weights(self, initialize: Initializer) -> None:
        """Initialise on rank 0, and copy to the others. A resumed run's weights come with `restore` instead."""
        folder, net = self._folder, self._task.net
        if self._cluster.broadcast_json(lambda: bool(folder and folder.resume_from)):
            return
        if folder and (note := initialize()):
            folder.notes.append(note)
        if self._cluster.size > 1:
            load_parameters(net, self._cluster.broadcast(lambda: dump_parameters(net)))

    def restore(self, updater: Updater) -> Progress:
        """Load the checkpoint to resume from, if there is one. Only then is the run's length in steps known."""
        if not updater.updates_all_of(self._task.net):
            raise EngineError("the Task's net has parameters that the Updater's net lacks; give both the same net")
        if self._task.optimizer:
            updater.use_optimizer(self._task.optimizer)
        self._checkpointer = Checkpointer(
            self._task,
            self._info,
            self._settings,
            self._cluster,
            updater,
            self._folder,
            self._identity,
            self._own_callback,
        )
        self._state, self._accumulator = self._checkpointer.restore()
        return self._state.progress

    def train(self, network: Network, updater: Updater, schedule: Callable[[int], float]) -> Result:
        """Run the loop to the end. `schedule` gives the learning rate of each step, unless the task has its own."""
        state, folder, cluster = self._state, self._folder, self._cluster
        if lr_factor := self._task.schedule:
            lr = peak_lr(self._settings, self._task.batch_size, cluster.size)
            schedule = lambda step: lr * float(lr_factor(replace(state.progress, step=step)))  # noqa: E731
        log, phases, callbacks = self._open_logs(folder) if folder else (None, PhaseMarker(), [])
        save_dir, log_path = cluster.broadcast_json(lambda: [str(folder.path), str(folder.log)] if folder else [])
        try:
            loop = Loop(
                task=self._task,
                network=network,
                settings=self._settings,
                cluster=cluster,
                updater=updater,
                schedule=schedule,
                info=self._info,
                monitor=self._monitor,
                state=state,
                accumulator=self._accumulator,
                callbacks=callbacks,
                own_callback=self._own_callback,
                phases=phases,
                save=partial(self._checkpointer.save, state),
                wants_stop=self._resources.enter_context(_catching_signals()),
            )
            loop.run()
        except Stopped:
            command = self._info.resume_command
            advice = f"run: {command}" if command else f"add: --save-dir {quote(save_dir)} --resume"
            if log:
                log.write(f"Stopped and saved at step {state.step}. To go on, {advice}")
            raise
        except mx.MXNetError as error:
            if not _NO_GRADIENT.search(str(error)):
                raise
            loss = vars(self._settings).get("loss")
            cause = "has no gradient; compute it from the net's outputs with MXNet's operators, not through asnumpy"
            raise EngineError(f"{f'{loss}: this' if is_own(loss) else 'the'} loss {cause}") from error
        if state.best is None:  # a finished checkpoint was copied without its best one, so it becomes the best
            state.best = cluster.broadcast_json(
                lambda: folder.make_resumed_best()[self._monitor.key] if folder else None
            )
        mirrored = loop.validate(with_mirror(network))[self._monitor.headline] if self._info.tta else None
        if log:
            log.write_summary(state, mirrored)
        return Result(math.nan if state.best is None else state.best, Path(save_dir), Path(log_path))

    def _open_logs(self, folder: RunFolder) -> tuple[TextLog, PhaseMarker, list[Callback]]:
        task, settings, state = self._task, self._settings, self._state
        folder.keep_code(self._info.code.sources)
        folder.begin(state.best_checkpoint)
        log = TextLog(folder.log, task.metrics, self._monitor, settings.log_period)
        if not folder.resume_from:
            log.write_header(settings, self._info.notes, count_trainable(task.net))
        elif (before := folder.resume_from.info["workers"]) != self._cluster.size:
            divided = f"a batch size of {task.batch_size} with --accumulate {settings.accumulate}"
            log.write(f"The number of workers was {before}; {divided} keeps the global batch size")
        log.write_batch_size(task, settings, self._cluster.size, folder.notes)
        phases = (
            Profiler(folder.path / "profile.json", log.write, state.progress) if settings.profile else PhaseMarker()
        )
        callbacks = [log, JsonLines(folder.metrics, self._monitor), ProgressBar(state.progress), phases]
        if settings.tensorboard:
            callbacks.append(TensorBoard(folder.path, self._info.sample_images, state.step))
        for callback in callbacks:
            self._resources.callback(callback.close)
        if self._own_callback:
            self._own_callback.start(folder.path, to_dict(settings), folder.resume_from)
            self._resources.callback(self._own_callback.close)
        return log, phases, callbacks


def train_task(
    task: Task,
    settings: Settings,
    cluster: Cluster,
    initialize: Initializer,
    info: RunInfo | None = None,
    network: Network | None = None,
) -> Result:
    """A whole run."""
    info = info or RunInfo(code=RunCode.of(settings, digest_of_net(task.net)))
    with Run(task, settings, cluster, info) as run:
        network = network or run.hybridize()
        run.broadcast_weights(initialize)
        updater = Updater(task.net, settings, cluster, make_optimizer=task.optimizer)
        progress, lr = run.restore(updater), peak_lr(settings, task.batch_size, cluster.size)
        schedule = LRSequential([warmup(settings, lr, progress), decay(settings, lr, progress)])
        return run.train(network, updater, schedule)


def _check_runnable(task: Task, settings: Settings, cluster: Cluster, info: RunInfo) -> None:
    options = {name: value for name, value in to_dict(settings).items() if name not in _MAY_DIFFER_BY_HOST}
    code = {"your own code": info.code.digests}
    cluster.require_same({**options, **info.fingerprints, **code, "batches an epoch": task.batches_per_epoch})
    if task.batches_per_epoch < settings.accumulate:
        raise EngineError(
            f"--accumulate {settings.accumulate} is more than an epoch's {task.batches_per_epoch} batches"
        )


def _without_replaced_options(task: Task, settings: Settings) -> Settings:
    """What the task's own optimizer or schedule replaces is refused from the user, and dropped from a recipe."""
    defaults = {}
    for own, replaced in _OPTIONS_REPLACED_BY_TASK.items():
        for name in filter(settings.changes, replaced if getattr(task, own) else ()):
            if settings.is_given(name):
                raise EngineError(f"{flag_of(name)} has no effect, since this program has its own {own}")
            defaults[name] = getattr(Settings, name)
    return with_proposals(settings, defaults, {}) if defaults else settings


def _prepare_net(task: Task, settings: Settings) -> None:
    net = task.net
    try:
        for parameter in net.collect_params().values():
            parameter.data()
    except DeferredInitializationError:
        finish_by_running(net, *next(iter(task.train_batches(0, 0))).inputs)
    if settings.batch_norm != "local" and not batch_norms(net):
        raise EngineError(f"--batch-norm {settings.batch_norm} has no effect on a net without BatchNorm")
    if settings.float16:
        net.cast("float16")
    if settings.batch_norm == "frozen":
        batch_norm.freeze(net)


@contextmanager
def _catching_signals() -> Iterator[Callable[[], bool]]:
    """Turn SIGTERM and Ctrl-C into a flag that the loop polls. A second Ctrl-C is not caught."""
    requested = threading.Event()
    if threading.current_thread() is not threading.main_thread():  # only that one may set handlers
        yield requested.is_set
        return

    def catch(number: int, _: object) -> None:
        requested.set()
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    before = {number: signal.signal(number, catch) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield requested.is_set
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
