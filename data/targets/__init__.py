"""How each kind of target goes from a table's cells into a record, and back. Start with form.py.

Imports `records` and `words`.
"""
