"""Files as tables: CSV, workbooks, JSON, Parquet and others, and the column that names their images.

Imports the file tree, and neither `labels` nor `layouts`.
"""
