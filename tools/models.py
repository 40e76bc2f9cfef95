"""List the nets that --model takes, with their size, their cost and their pretrained weights."""

from tabulate import tabulate

from resattn.config.arguments import Parser
from resattn.net.entry import Entry
from resattn.net.registry import ENTRIES

_SMALL_IMAGES, _PHOTOS = ((32, 32), 10), 1000


def main(argv: list[str]) -> int:
    parser = Parser(__doc__)
    parser.add_argument("--zoo", action="store_true", help="name the classifiers of GluonCV's zoo instead")
    if parser.parse_args(argv).zoo:
        from resattn.net.zoo.gluoncv_models import classifiers

        print(*sorted(name for name, is_classifier in classifiers().items() if is_classifier), sep="\n")
        return 0
    headers = "model", "input", "parameters (M)", "multiply-adds (G)", "--pretrained", "licence"
    print(tabulate(map(_row, ENTRIES.values()), headers, floatfmt=".2f"))
    print("\nAlso: a net of your own, as file.py:function, and GluonCV's classifiers (--zoo).")
    return 0


def _row(entry: Entry) -> tuple[object, ...]:
    from resattn.net.architecture import Architecture
    from resattn.net.graph.cost import cost_of

    weights = ENTRIES[entry.trunk.model].published if entry.trunk else entry.published
    size, outputs = (weights.expected.size, _PHOTOS) if weights else _SMALL_IMAGES
    cost = cost_of(Architecture(entry.name, outputs, photo=bool(weights)).construct(), size)
    published = (weights.repository, weights.licence) if weights else ()
    return entry.name, f"{size[0]} x {size[1]}", cost.parameters / 1e6, cost.macs / 1e9, *published
