"""Logs as the 2019 script writes them."""

from pathlib import Path

from resattn.curves.history import read_history


def old_line(epoch, train=0.5):
    return (
        f"INFO:root:[Epoch {epoch}] train metric: {train:.6f}, train loss: 1.912345 | val accuracy: 0.{epoch + 6}00000, "
        "val loss: 1.612345, speed: 2750.12 samples/s | learning rate: 0.02080000,  time: 19.3\n"
    )


def history_of(text):
    Path("a.log").write_text(text)
    return read_history(Path("a.log"))
