"""Building BytePS from its source release. Imports only `launch` and `base`."""
