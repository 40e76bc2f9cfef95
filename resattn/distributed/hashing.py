"""Hash a split's images on all workers."""

import numpy as np

from resattn.data.sampling import shard
from resattn.data.split import Split
from resattn.data.splits.hashes import ROW_LENGTH, hash_rows, with_hash_rows
from resattn.distributed.cluster import Cluster


def hashed(split: Split, cluster: Cluster, role: str) -> Split:
    """The split with its hashes. The workers share the decoding, so that none waits long enough to time out."""
    if split.hashes is not None:
        return split
    cluster.require_same({role: split.fingerprint()})
    own = split.subset(np.array(shard(len(split), cluster.rank, cluster.size), int))
    parts = cluster.gather(hash_rows(own, cluster.note_progress).tobytes())
    return with_hash_rows(split, np.frombuffer(b"".join(parts), np.int16).reshape(-1, ROW_LENGTH))
