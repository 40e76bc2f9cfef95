"""Progress, where no terminal shows it."""

from resattn.base import progress


def test_off_a_terminal_only_a_long_job_shows_progress_and_in_whole_lines(monkeypatch, capsys):
    with progress.progress("quick", 3) as bar:
        bar.update(3)
    assert not capsys.readouterr().err
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 1e-9)
    with progress.progress("slow", 3) as bar:
        bar.update(2)
    printed = capsys.readouterr().err
    assert printed.startswith("slow:") and "2/3" in printed and printed.endswith("\n") and "\r" not in printed
