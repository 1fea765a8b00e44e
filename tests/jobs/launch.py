"""A launcher that starts in milliseconds: launch.py RANKS COMMAND, with ranks such as 0,1,2."""

import os
import subprocess
import sys

ranks = [subprocess.Popen(sys.argv[2:], env={**os.environ, "RANK": rank}) for rank in sys.argv[1].split(",")]
sys.exit(max(abs(rank.wait()) for rank in ranks))
