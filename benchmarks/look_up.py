"""Times look-ups of random phrases of a run: python -m benchmarks.look_up RUN"""

import random
import subprocess
import sys
import time
from functools import partial

import numpy as np

from kaname import ParaphraseDB
from kaname_jobs.cli.output import print_table


def timed(name, call, items):
    seconds = []
    for item in items:
        started = time.perf_counter()
        call(item)
        seconds.append(time.perf_counter() - started)
    median, slow = np.percentile(seconds, [50, 99]) * 1000
    return {"call": name, "times": len(seconds), "median ms": median, "99th percentile ms": slow}


def command(*arguments):
    subprocess.run(
        [sys.executable, "-m", "kaname_jobs", *arguments], check=True, capture_output=True
    )


def main(url, command_count=10):
    database, generator = ParaphraseDB(url), random.Random(0)
    phrases = [
        database.join([generator.choice(table["phrase"]).as_py()])
        for table in database.scan(["phrase"])
        for _ in range(1 + 1000 * len(table) // len(database))
    ]
    generator.shuffle(phrases)
    print(f"{len(database):,} pairs")
    print_table(
        [
            timed("kaname --help", command, ["--help"] * command_count),
            timed("kaname lookup", partial(command, "lookup", url), phrases[:command_count]),
            timed("ParaphraseDB.lookup", database.lookup, phrases),
        ]
    )


if __name__ == "__main__":
    main(sys.argv[1])
