"""python -S peak_memory.py FILE COMMAND...: run the command, and write its peak memory in kilobytes to the file.

Linux starts a process's peak at that of its parent, so the parent must be as small as this one.
"""

import os
import sys

if __name__ == "__main__":
    path, *command = sys.argv[1:]
    _, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ), 0)
    with open(path, "w") as file:
        file.write(str(usage.ru_maxrss))
    sys.exit(os.waitstatus_to_exitcode(status))
