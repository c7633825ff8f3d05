"""Checks and times sampling, probing and fine-tuning on a GPU, beside plain transformers.

    python -m benchmarks.gpu [--small] [--only sample probe tag] [--no-peers]

The models have the papers' sizes and random weights, so it needs no downloads, Ray or pydantic.
Without a GPU it runs on the CPU, and says so. The exit code is 1 if a check fails.
"""

import argparse
import gc
import sys
import tempfile

import torch
import transformers

from benchmarks import gpu_probe, gpu_sample, gpu_tag
from kaname_jobs.cli.output import print_table

JOBS = {"sample": gpu_sample, "probe": gpu_probe, "tag": gpu_tag}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--small", action="store_true", help="tiny models, to try the script")
    parser.add_argument("--only", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--no-peers", dest="peers", action="store_false")
    options = parser.parse_args()
    options.device = "cuda" if torch.cuda.is_available() else "cpu"
    print(torch.cuda.get_device_name() if options.device == "cuda" else "No GPU: this is the CPU.")
    print(f"torch {torch.__version__}, transformers {transformers.__version__}\n", flush=True)
    failures = []
    for name in options.only:
        with tempfile.TemporaryDirectory() as directory:
            rows, checks = JOBS[name].run_benchmark(options, directory)
        print_table(rows)
        for description, value, limit in checks:
            verdict = "passed" if value <= limit else "FAILED"
            print(f"{verdict}: {description} is {value:.3g}, and the limit {limit:.3g}")
            failures += [description] * (verdict == "FAILED")
        print(flush=True)
        gc.collect()
        torch.cuda.empty_cache()
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
