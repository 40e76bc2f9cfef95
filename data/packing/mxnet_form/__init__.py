"""The two steps of MXNet's own im2rec: a folder to `.lst` files, and each `.lst` to a `.rec`.

Of the rest of `packing`, it imports only `replacing`.
"""
