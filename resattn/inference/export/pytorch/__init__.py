"""The files that `export --format torch` copies as they are. They need PyTorch, and import nothing of ours."""
