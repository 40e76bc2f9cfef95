"""How each kind of target goes from a table's cells into a record, and back. Imports `records` and `words`."""
