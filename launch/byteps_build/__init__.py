"""Building BytePS from its source release."""
