"""Pictures and tables for people to read. Imports only `base`."""
