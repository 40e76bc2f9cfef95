"""Files as tables: CSV, workbooks, JSON, Parquet and others, and the column that names their images.

Imports `targets` and the loose files of `sources` that lie below `source.py`, and neither `labels` nor `layouts`.
"""
