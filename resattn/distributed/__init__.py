"""The workers of a job: one process, or many joined by BytePS. Imports `config` and what lies below it."""
