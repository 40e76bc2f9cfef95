"""The options: what they are, how they are read, and their reference page. Imports the registries, and no MXNet."""
