"""One label from several annotators' answers. A cell gives them as {"votes": [ANSWER, ...]}."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from resattn.base.messages import counted
from resattn.data.sources.request import ReadRequest
from resattn.data.sources.tables.listings import Listing
from resattn.data.sources.tables.nested import cell_value
from resattn.data.sources.tables.sheets import as_cell
from resattn.data.targets.form import UNKNOWN, Answer, Column


def settle_votes(listing: Listing, column: Column, request: ReadRequest) -> Column:
    """Every row of an image gets the label on which all its rows' votes agree. Other columns stay as they are."""
    if not all(cell.startswith('{"votes": [') for cell in column.cells):
        return column
    answers: dict[str, list[Answer]] = defaultdict(list)
    for row, cell in zip(listing.rows, column.cells, strict=True):
        answers[row.path] += map(_as_answer, cell_value(cell)["votes"])
    form = request.form
    if not form.allows_several_labels:  # only then does an empty answer say something
        answers = {path: list(filter(None, own)) for path, own in answers.items()}
    if disputes := [_dispute(path, own) for path, own in answers.items() if len(set(own)) > 1]:
        summary = (
            f"{listing.path}: annotators disagree on {counted(len(disputes), 'image')}, {form.outcome_of_disputes}"
        )
        request.remarks.warn(request.remarks.with_list(summary, disputes))
    settled = {path: form.settle(own) if own else UNKNOWN for path, own in answers.items()}
    return Column(column.heading, [settled[row.path] for row in listing.rows])


def _as_answer(vote: Any) -> Answer:
    labels = vote if isinstance(vote, list) else [vote]
    return tuple(sorted(set(map(as_cell, labels)) - {""}))


def _dispute(path: str, answers: Sequence[Answer]) -> str:
    spelled = ["|".join(answer) or "untagged" for answer in dict.fromkeys(answers)]
    return f"{path} is {' or '.join(spelled)}"
