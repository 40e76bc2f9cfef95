import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from resattn.config.settings import Settings
from resattn.optim.lr_scheduler import LRSequential, Plateau, Progress, adjusted_lr, decay, peak_lr, warmup


def lr_at(settings, progress, drops=0):
    schedule = LRSequential([warmup(settings, settings.lr, progress), decay(settings, settings.lr, progress)])
    return adjusted_lr(schedule(progress.step), settings, progress, drops)


def rates(steps_per_epoch=4, **options):
    settings = Settings(**{"lr": 1, "epochs": 6, "warmup_epochs": 1, **options})
    total = settings.epochs * steps_per_epoch
    return np.array([lr_at(settings, Progress(step, total, steps_per_epoch)) for step in range(total)])


COSINE = (1 + np.cos(np.linspace(0, np.pi, 20))) / 2


@pytest.mark.parametrize(
    ("options", "after_warmup"),
    [
        ({}, 1e-8 + (1 - 1e-8) * COSINE),
        ({"min_lr": 0.2}, 0.2 + 0.8 * COSINE),
        ({"schedule": "cosine-clipped", "min_lr": 0.2}, np.maximum(COSINE, 0.2)),
        ({"schedule": "linear", "min_lr": 0.1}, np.linspace(1, 0.1, 20)),
        ({"schedule": "constant"}, np.ones(20)),
        ({"schedule": "step", "lr_period": 2}, np.repeat([1, 0.1, 0.1, 0.01, 0.01], 4)),
        ({"schedule": "milestones", "milestones": (3, 4), "lr_factor": 0.5}, np.repeat([1, 1, 0.5, 0.25, 0.25], 4)),
        ({"schedule": "exponential", "lr_factor": 0.5, "min_lr": 0.1}, np.repeat([1, 0.5, 0.25, 0.125, 0.1], 4)),
    ],
)
def test_each_schedule_follows_the_warm_up(options, after_warmup):
    np.testing.assert_allclose(rates(**options), [*np.linspace(0.01, 1, 4), *after_warmup], rtol=1e-9)


def test_one_cycle_rises_and_falls_along_two_cosines():
    found = rates(schedule="one-cycle", warmup_epochs=5, cycle_rise=1 / 6, min_lr=0.001)
    rise = 1 - 0.96 * (1 + np.cos(np.linspace(0, np.pi, 4))) / 2
    np.testing.assert_allclose(found, [*rise, *(0.001 + 0.999 * COSINE)], rtol=1e-9)


@given(st.integers(1, 4), st.integers(0, 6), st.integers(1, 3))
def test_the_cosine_ends_on_its_target_whatever_the_warm_up(epochs, warmup, steps_per_epoch):
    found = rates(steps_per_epoch, epochs=epochs, warmup_epochs=warmup)
    assert found[-1] == pytest.approx(1e-8) and np.all((found > 0) & (found <= 1))


def test_a_plateau_drops_the_learning_rate_after_its_patience():
    settings = Settings(
        lr=1, schedule="plateau", warmup_epochs=0, plateau_patience=1, plateau_threshold=0.1, lr_factor=0.5
    )
    plateau, found = Plateau(), []
    for loss in 10, 8, 7.9, 7.8, 5, 6, 6, 6, 6:
        plateau.observe(-loss, settings)
        found.append(lr_at(settings, Progress(3, 10, 1), plateau.drops))
    assert found == [1, 1, 1, 0.5, 0.5, 0.5, 0.25, 0.25, 0.125]


def test_the_learning_rate_scales_with_the_global_batch():
    assert peak_lr(Settings(lr=0.1, base_batch=256, accumulate=2), 64, 8) == pytest.approx(0.4)


def test_the_2019_learning_rate_is_divided_by_the_workers():
    assert peak_lr(Settings(lr=1.6, legacy_scaling=True), 128, 8) == pytest.approx(0.2)
