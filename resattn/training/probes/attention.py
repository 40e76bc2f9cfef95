"""An attention probe: the head of net/attention_head.py, trained in NumPy on frozen feature maps."""

from dataclasses import dataclass

import numpy as np
from mxnet.gluon import Parameter
from threadpoolctl import threadpool_limits

from resattn.base.progress import progress
from resattn.net.attention_head import AttentionHead
from resattn.objectives.criterion import Criterion

# Chosen by cross-validation on magnetic tiles, solar cells, and marks drawn on photos.
_BATCH, _EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 32, 20, 250, 600
_STEP, _LARGEST_RATE = 2.7, 0.05  # the learning rate is the first over the channels, since Adam moves them all alike
_PENALTY = 0.01
_BIAS_SPEED = 10  # it must offset the highest of many scores, which all the weights move together
# Of an image's channels, at all its positions alike. It shrinks the outputs, which only calibration undoes.
_DROPOUT, _DROPOUT_FOR_VALUES = 0.5, 0.2
_BATCHES_FOR_THE_SHIFT = 32
_SMALLEST_DEVIATION = 1e-2  # below it, a channel's variation is mostly the rounding of the cached maps


@dataclass(frozen=True)
class AttentionWeights:
    """Those of an `AttentionHead`, which here takes maps whose positions are already normalised."""

    gamma: np.ndarray
    beta: np.ndarray
    weight: np.ndarray  # [outputs, channels]
    bias: np.ndarray

    @staticmethod
    def parameters_of(head: AttentionHead) -> list[Parameter]:
        return [head.norm.gamma, head.norm.beta, head.score.weight, head.score.bias]

    def __call__(self, maps: np.ndarray) -> np.ndarray:
        return _logits(maps, self.weight * self.gamma, self.bias + self.weight @ self.beta)


class AttentionProbe:
    """Takes over `maps`, [images, positions, channels], and standardises their channels in place."""

    def __init__(self, maps: np.ndarray, objective: Criterion, seed: int) -> None:
        self._maps, self._objective, self._seed = maps, objective, seed
        self._gives_values = not objective.gives_probabilities
        self._mean = maps.mean(axis=1).mean(axis=0)
        maps -= self._mean
        variance = np.einsum("npc,npc->nc", maps, maps).mean(axis=0) / maps.shape[1]
        self._scale = 1 / np.maximum(np.sqrt(variance), _SMALLEST_DEVIATION)
        maps *= self._scale

    def fit(self, rows: np.ndarray, targets: np.ndarray) -> AttentionWeights:
        """On those images, with a target for each. Adam, with a learning rate that falls to 0."""
        random, channels = np.random.default_rng(self._seed), self._maps.shape[2]
        steps = int(np.clip(_EPOCHS * len(rows) // _BATCH, _FEWEST_STEPS, _MOST_STEPS))
        rate = min(_STEP / channels, _LARGEST_RATE)
        order = np.concatenate([random.permutation(len(rows)) for _ in range(steps * _BATCH // len(rows) + 1)])
        weights, mean, square = np.zeros((3, self._objective.outputs, channels + 1), np.float32)  # the bias is last
        # One thread gives the same bits with any number of cores.
        with threadpool_limits(1, "blas"), progress("attention head", steps, unit="steps") as bar:
            for step, batch in enumerate(order[: steps * _BATCH].reshape(steps, _BATCH), 1):
                gradient = self.gradient(weights, rows[batch], targets[batch], self._dropout(random))
                gradient[:, :-1] += _PENALTY * weights[:, :-1]
                mean += 0.1 * (gradient - mean)
                square += 0.001 * (gradient * gradient - square)
                direction = mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
                direction[:, -1] *= _BIAS_SPEED
                weights -= rate * (1 - (step - 1) / steps) * direction
                bar.update()
            if self._gives_values:
                sample = rows[order[: _BATCH * _BATCHES_FOR_THE_SHIFT]]
                weights[:, -1] += self._lift_by_dropout(weights[:, :-1], sample, random)
        return AttentionWeights(self._scale, -self._mean * self._scale, weights[:, :-1], weights[:, -1] / 2)

    def predict(self, fitted: AttentionWeights, rows: np.ndarray) -> np.ndarray:
        logits = np.zeros((len(rows), self._objective.outputs), np.float32)
        for start in range(0, len(rows), _BATCH):
            part = slice(start, start + _BATCH)
            logits[part] = _logits(self._maps[rows[part]], fitted.weight, fitted.bias)
        return logits

    def gradient(self, weights: np.ndarray, rows: np.ndarray, targets: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """Of the mean loss. `kept` multiplies each image's channels, [images, 1, channels]."""
        maps = self._maps[rows]
        scores = (weights[:, :-1] * kept) @ maps.transpose(0, 2, 1)  # [images, outputs, positions]
        attention, attended = _attend(scores)
        logits = scores.mean(axis=2) + attended + weights[:, -1]
        slopes = self._objective.losses_and_gradients(logits, targets)[1] / len(rows)
        by_scores = slopes[..., None] * (1 / maps.shape[1] + attention * (1 + scores - attended[..., None]))
        return np.column_stack([((by_scores @ maps) * kept).sum(axis=0), slopes.sum(axis=0)])

    def _lift_by_dropout(self, weight: np.ndarray, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Noise raises the highest scores, so without it the outputs would be too low by this much."""
        lifts, no_bias = [], np.zeros(len(weight), np.float32)
        for maps in (self._maps[batch] for batch in rows.reshape(-1, _BATCH)):
            noisy = weight * self._dropout(random)
            lifts.append(_logits(maps, noisy, no_bias) - _logits(maps, weight, no_bias))
        return np.concatenate(lifts).mean(axis=0)

    def _dropout(self, random: np.random.Generator) -> np.ndarray:
        rate = _DROPOUT_FOR_VALUES if self._gives_values else _DROPOUT
        return (random.random((_BATCH, 1, self._maps.shape[2])) >= rate).astype(np.float32) / (1 - rate)


def _logits(maps: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    scores = weight @ maps.transpose(0, 2, 1)
    return scores.mean(axis=2) + _attend(scores)[1] + 2 * bias  # both means have the bias


def _attend(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The softmax over the positions, and the mean score under it."""
    attention = np.exp(np.maximum(scores - scores.max(axis=2, keepdims=True), -60))  # denormal numbers are slow
    attention /= attention.sum(axis=2, keepdims=True)
    return attention, (attention * scores).sum(axis=2)
