"""Time, memory and disk for each stage, in local mode or on a standalone cluster on loopback.

python -m benchmarks.scale CORPUS --out RUN [--workers 1 2] [-- OPTIONS FOR THE JOB]
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

from benchmarks import servers
from benchmarks.measure import KANAME, measure
from kaname import ParaphraseDB
from kaname_jobs.cli.output import print_table


def show(cost, out):
    manifest = ParaphraseDB(out).manifest

    def row(name, seconds, *window):
        memory, disk = cost.peak_gb(*window)
        return {"stage": name, "seconds": seconds, "memory GB": memory, "disk GB": disk}

    rows = [
        row(name, r.seconds, r.started, r.started + r.seconds)
        for name, r in manifest.stages.items()
    ]
    print_table([*rows, row("whole command", cost.wall)])
    print(manifest.summary, flush=True)


def on_cluster(arguments, out, counts):
    walls, results = [], []
    for count in counts:
        shutil.rmtree(out, ignore_errors=True)
        # Each worker is held to one core, or a lone one would borrow the other's.
        pinned = [["taskset", "-c", core] for core in sorted(os.sched_getaffinity(0))]
        with (
            tempfile.TemporaryDirectory() as scratch,
            servers.standalone(Path(scratch), count, pinned) as (master, _),
        ):
            command = servers.submit_command(master, *arguments)
            cost = measure(command, Path.cwd(), env=os.environ | servers.spark_environment())
        stages = ParaphraseDB(out).manifest.stages
        print(count, "workers:", {name: round(r.seconds, 1) for name, r in stages.items()})
        walls.append(cost.wall)
        results.append([part.checksum for part in stages["pivot"].parts])
    print_table(
        [
            {
                "workers": count,
                "seconds": wall,
                "speed-up": walls[0] / wall,
                "same bytes": result == results[0],
            }
            for count, wall, result in zip(counts, walls, results, strict=True)
        ]
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("corpus")
    parser.add_argument("options", nargs="*")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--workers", type=int, nargs="+")
    given = parser.parse_intermixed_args()
    if given.out.exists():
        parser.error(f"{given.out} exists")
    arguments = ["paraphrase", given.corpus, "--out", given.out, *given.options]
    if given.workers:
        on_cluster(arguments, given.out, given.workers)
    else:
        show(measure([*KANAME, *arguments], Path.cwd()), given.out)


if __name__ == "__main__":
    main()
