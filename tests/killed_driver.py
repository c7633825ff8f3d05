"""Runs the job, and dies without warning at the first change to a path that matches a pattern."""

import os
import re
import signal
import sys

from kaname import storage
from tests import support

corpus, out, pattern, action = sys.argv[1:]
real = getattr(storage, action)


def fatal(*arguments):
    result = real(*arguments)
    if re.search(pattern, arguments[0]):
        os.kill(os.getpid(), signal.SIGKILL)
    return result


setattr(storage, action, fatal)
support.shrink(setattr)
support.build(corpus, out, link_threshold=0.3, max_tokens=50)
