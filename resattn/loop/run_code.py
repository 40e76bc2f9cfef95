"""The user's own code in a run. The options describe built-in parts fully, and only name a user's file."""

import ast
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mxnet.gluon import Block, HybridBlock

from resattn.base.checkpoint_files import GRAPH
from resattn.base.user_code.part import DIGESTS, SCRIPT, parts_in
from resattn.base.user_code.source import SourceFiles, digest_of
from resattn.config.settings import Settings
from resattn.model.checkpoint import peek_json
from resattn.net.graph.nodes import trace_if_possible

# In a checkpoint's JSON. Up to release 2.1 there were no DIGESTS, only this one of the net, the teacher and the loss.
GRAPH_DIGEST = "graph_digest"
INSTALLED_SCRIPT = Path(__file__).parents[1] / "train_cifar.py"
# train_cifar.py in release 2.1 and now. The installed file cannot serve, since users edit that one in a clone.
RELEASED_SCRIPTS = ("004e8707cbbc", "31a12d469f68")
# `--batch-norm frozen` sets the first in place, and the second is a name that Gluon numbers within a process.
_INCIDENTAL_ATTRIBUTES = ("use_global_stats", "key")
_CHANGES = {"graph": "the net's graph has changed (or the teacher)", SCRIPT: "the training script has changed"}


@dataclass(frozen=True)
class RunCode:
    sources: Mapping[str, SourceFiles] = field(default_factory=dict)  # by option, and the script if it is edited
    graph: str | None = None  # the digest of a net that no option describes, and of a teacher

    @staticmethod
    def of(settings: Settings, graph: str | None, script: Path | None = None) -> "RunCode":
        sources = {}
        for part in parts_in(vars(settings)):
            part.require_file()
            sources[part.option] = SourceFiles(part.path, part.function)
        if script and script.is_file() and (source := SourceFiles(script)).digest not in RELEASED_SCRIPTS:
            sources[SCRIPT] = source
        return RunCode(sources, graph)

    @property
    def digests(self) -> dict[str, str]:
        graph = {"graph": self.graph} if self.graph else {}
        return graph | {name: source.digest for name, source in self.sources.items()}

    def to_dict(self) -> dict[str, Any]:
        stored: dict[str, Any] = {DIGESTS: self.digests}
        if digest := self._graph_digest():
            stored[GRAPH_DIGEST] = digest
        if SCRIPT in self.sources:
            stored[SCRIPT] = self.sources[SCRIPT].name
        return stored

    def changed_since(self, stored: Mapping[str, Any]) -> dict[str, str]:
        """By part, a clause for a message. `stored` is from `stored_code`."""
        if DIGESTS not in stored:
            is_same = stored.get(GRAPH_DIGEST) in (None, self._graph_digest())
            return {} if is_same else {"graph": "the net's graph has changed, or a loss of your own, or the teacher"}
        before, now = stored[DIGESTS], self.digests
        changed = [name for name in before | now if before.get(name) != now.get(name)]
        return {name: _CHANGES.get(name, f"the code of --{name} has changed") for name in changed}

    def _graph_digest(self) -> str | None:
        if not (loss := self.sources.get("loss")):
            return self.graph
        return digest_of([self.graph, ast.dump(ast.parse(loss.files[loss.name]))])


def stored_code(checkpoint: Path) -> dict[str, Any]:
    """Format 2 stored the graph of a net from a file, and no digest."""
    info = peek_json(checkpoint)
    stored = {name: info[name] for name in (DIGESTS, GRAPH_DIGEST, SCRIPT) if name in info}
    if not stored and (graph := peek_json(checkpoint, GRAPH)):
        return {GRAPH_DIGEST: digest_of(graph)}
    return stored


def digest_of_graph(graph: bytes | None, teacher: str) -> str | None:
    """Of a net from a file. `teacher` is the digest of a teacher and its unlabelled images, if there is one."""
    net = digest_of(json.loads(graph)) if graph else None
    return digest_of([net, teacher]) if teacher else net


def digest_of_net(net: Block) -> str | None:
    """For a net that a program built itself. None if it cannot be traced."""
    graph = trace_if_possible(net) if isinstance(net, HybridBlock) else None
    if not graph:
        return None
    nodes = []
    for node in graph.nodes:
        attributes = {key: value for key, value in node.attrs.items() if key not in _INCIDENTAL_ATTRIBUTES}
        nodes.append([node.op, {} if node.op == "null" else attributes, node.inputs])
    return digest_of([nodes, graph.outputs])
