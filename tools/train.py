"""Train a classifier."""

from engine import process
from engine.config.classifier import Config
from engine.config.parsing import parse_flags


def main(argv: list[str]) -> None:
    config = parse_flags(Config, argv)
    process.prepare()
    from engine.classify.training import train

    train(config)
