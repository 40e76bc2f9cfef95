"""Signs that labels which were read as classes are something else: tags, ids, splits or placeholders."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence, Set

from resattn.base.messages import some
from resattn.data.targets.form import MARKS, NUMBER, Column, TargetError
from resattn.data.words import plain, split_in, truth


def why_no_classes(labels: Sequence[str]) -> str:
    """Why such labels, one for each image, are most likely not the classes. Otherwise nothing."""
    names = list(dict.fromkeys(labels))
    if len(names) == 1:
        return f"{names[0]!r} is the only class, so there is nothing to learn"
    nearly_all_differ = len(names) > max(2, 0.9 * len(labels))
    if nearly_all_differ:
        counts = f"{len(labels)} images have {len(names)} different labels"
        return f"{counts}, such as {names[0][:40]!r}, as ids, captions or measurements would"
    return ""


def class_warnings(cells: Sequence[str]) -> list[str]:
    labels = list(filter(None, cells))
    if cause := why_no_classes(labels):
        return [cause]
    names = list(dict.fromkeys(labels))
    splits = list(filter(split_in, names))
    if len(splits) > len(names) / 2:
        return [f"the classes {some(splits)} are named like splits; are the labels somewhere else?"]
    return []


def refuse_stray_word(cells: Sequence[str], names: Set[str]) -> None:
    """One word among class numbers, such as `tbd`, may be a class or a placeholder."""
    others = [name for name in names if not NUMBER.fullmatch(name)]
    is_alone_among_numbers = len(others) == 1 and len(names) > 2
    if is_alone_among_numbers and others[0][1:].isalpha():
        word = others[0]
        remedy = f"give --unknown {shlex.quote(word)} if it means no label, or list the classes with --classes"
        raise TargetError(cells.index(word), f"has {word!r} among numbered classes; {remedy}")


def refuse_lone_marks(column: Column, names: Sequence[str]) -> None:
    """A column of X and empty cells is one tag, or one of several one-hot columns."""
    only_says_yes = names and all(name in MARKS or truth(name) for name in names)
    if only_says_yes and "" in column.cells:
        cause = f"is empty where others have {names[0]!r}, which makes one class; give --task multilabel"
        raise TargetError(column.cells.index(""), f"{cause} if empty means no, or each class's column, as a,b")


def why_tags(names: Sequence[str], heading: str) -> str:
    """Why these classes may be lists of tags, and what to do. Otherwise nothing."""
    if name := _combination(names, heading):
        return f"the class {name!r} looks like several tags; give --task multilabel, or --task classification"
    return ""


def _combination(names: Sequence[str], heading: str) -> str:
    """A name that reads as several tags, or nothing. Sharing words is not enough: `Tomato late blight` is a class."""
    words_of = {name: re.findall(r"[^\s;,]+", name) for name in names}
    phrases = {name: words for name, words in words_of.items() if len(words) > 1}
    counts = Counter(word for words in words_of.values() for word in words)

    by_rarest_word = defaultdict(list)  # so that no name is compared with all others
    for words in filter(None, words_of.values()):
        rarest = min(words, key=counts.__getitem__)
        by_rarest_word[rarest].append(set(words))

    # A word keeps its place in names of classes, as in `red shirt` and `red dress`. A tag may come first or last.
    last_words = set()
    has_few_words = len(counts) <= len(names)
    if plain(heading) == "tags" or has_few_words:
        last_words = {words[-1] for words in phrases.values() if words[-1] != words[0]}

    for name, words in phrases.items():
        begins_with_a_last_word = words[0] in last_words
        is_several_numbers = all(map(str.isdecimal, name.split()))
        if begins_with_a_last_word or is_several_numbers or _is_made_of_others(set(words), by_rarest_word):
            return name
    return next((name for name in names if "|" in name[1:-1]), "")


def _is_made_of_others(words: set[str], by_rarest_word: Mapping[str, list[set[str]]]) -> bool:
    shorter_names = [other for word in words for other in by_rarest_word.get(word, []) if other < words]
    return words == set().union(*shorter_names)
