"""Which of a source's tables and columns give the labels, splits and groups. Imports `tables`, and not `layouts`."""
