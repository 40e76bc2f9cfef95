"""One label from several annotators' answers. A cell gives them as {"votes": [ANSWER, ...]}."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from statistics import fmean
from typing import Any

from resattn.base.messages import counted
from resattn.data.sources.request import ReadRequest
from resattn.data.sources.tables.listings import Listing
from resattn.data.sources.tables.nested import cell_value
from resattn.data.sources.tables.sheets import as_cell
from resattn.data.targets.form import UNKNOWN, Column, TagList

Answer = tuple[str, ...]  # one annotator's labels, sorted


def settle_votes(listing: Listing, column: Column, request: ReadRequest) -> Column:
    """Every row of an image gets the label on which all its rows' votes agree. Other columns stay as they are."""
    if not all(cell.startswith('{"votes": [') for cell in column.cells):
        return column
    answers: dict[str, list[Answer]] = defaultdict(list)
    for row, cell in zip(listing.rows, column.cells, strict=True):
        answers[row.path] += map(_as_answer, cell_value(cell)["votes"])
    if request.form.task != "multilabel":  # only among tags does an empty answer say something
        answers = {path: list(filter(None, own)) for path, own in answers.items()}
    settle, outcome = _BY_TASK.get(request.form.task, _BY_TASK["classification"])
    if disputes := [_dispute(path, own) for path, own in answers.items() if len(set(own)) > 1]:
        summary = f"{listing.path}: annotators disagree on {counted(len(disputes), 'image')}, {outcome}"
        request.remarks.warn(request.remarks.with_list(summary, disputes))
    settled = {path: settle(own) if own else UNKNOWN for path, own in answers.items()}
    return Column(column.heading, [settled[row.path] for row in listing.rows])


def _as_answer(vote: Any) -> Answer:
    labels = vote if isinstance(vote, list) else [vote]
    return tuple(sorted(set(map(as_cell, labels)) - {""}))


def _dispute(path: str, answers: Sequence[Answer]) -> str:
    return f"{path} is {' or '.join('|'.join(answer) or 'untagged' for answer in dict.fromkeys(answers))}"


def _common_class(answers: Sequence[Answer]) -> str:
    longest = max(answers, key=len)
    if len(longest) > 1:  # kept, so that it is refused as tags
        return TagList(longest)
    return TagList(longest) if len(set(answers)) == 1 else UNKNOWN


def _common_tags(answers: Sequence[Answer]) -> str:
    given = sorted({tag for answer in answers for tag in answer})
    agreed = [tag for tag in given if all(tag in answer for answer in answers)]
    return TagList(agreed, unknown=[tag for tag in given if tag not in agreed])


def _mean(answers: Sequence[Answer]) -> str:
    with suppress(ValueError):
        if len(set(answers)) > 1:
            return str(fmean(float(number) for (number,) in answers))
    return _common_class(answers)


_BY_TASK = {
    "classification": (_common_class, "left out as unlabelled"),
    "multilabel": (_common_tags, "whose disputed tags are unknown"),
    "regression": (_mean, "for which their mean is taken"),
}
