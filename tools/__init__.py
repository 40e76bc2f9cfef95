"""One file for each command, which parses, calls and prints.

They may import anything, and only `__main__` imports them.
"""
