"""A job with every kind of stage and no real computation, for tests of the run directory."""

import json
from contextlib import nullcontext
from functools import partial

from kaname import KanameError, storage
from kaname.files import find
from kaname.report.stage import Report, report_stage
from kaname.run.saved import map_saved
from kaname.run.stages import Output, Stage
from kaname.settings import Settings
from kaname.workers import Threads
from kaname_jobs.job import Job


class TinySettings(Settings):
    job = "tiny"

    rate: int = 1
    trial_count: int = 2
    export: bool = True
    failing_stage: str | None = None


def get_expected_results(text, settings):
    results = {
        "model/config.json": json.dumps({"rate": settings.rate, "text": text}).encode(),
        "model/weights.bin": b"\xff" + f"{text} {settings.rate}".encode(),
    }
    for index in range(settings.trial_count * settings.export):
        results[f"conll/{index}.conll"] = f"{text} {settings.rate} {index}".encode()
    return results


def create_job(corpus, **overrides):
    settings, files = TinySettings(**overrides), find([str(corpus)])

    def read(context):
        storage.write(f"{context.folder}/scratch/block", b"scratch")
        text = b"".join(storage.read(file.url) for file in files)
        return Output([storage.write(f"{context.folder}/text", text)], {})

    def run_trial(text, prefix, index):
        content = f"{text} {settings.rate} {index}".encode()
        return Output([storage.write(f"{prefix}.trial", content)], {})

    def run_trials(context, source):
        task = partial(run_trial, source.parts[0].read().decode())
        trials = {str(index): index for index in range(settings.trial_count)}
        outputs = map_saved(context, task, trials, "trials").values()
        return Output([output.parts[0] for output in outputs], {})

    def save_model(prefix, text):
        results = get_expected_results(text, settings)
        names = ("config.json", "weights.bin")
        return Output([storage.write(f"{prefix}/{n}", results[f"model/{n}"]) for n in names], {})

    def train(context, source):
        tasks = {"model": source.parts[0].read().decode()}
        return map_saved(context, save_model, tasks, "train")["model"]

    def export(context, trials):
        indexed = enumerate(trials.parts)
        return Output(
            [storage.write(f"{context.folder}/{n}.conll", p.read()) for n, p in indexed], {}
        )

    def describe(*_):
        if settings.failing_stage == "report":
            raise ValueError("too many series")
        return Report("Tiny", f"Rate {settings.rate}.", [])

    def fail(context, *_):
        storage.write(f"{context.folder}/partial", b"partial")
        raise KanameError("Setting 'label' names no column.")

    def create_stage(name, function, after, depends_on, **options):
        if name == settings.failing_stage:
            function, depends_on = fail, {"label": "typo"}
        return Stage(name, function, after, depends_on, **options)

    rate = {"rate": settings.rate}
    stages = [
        create_stage("read", read, (), {"files": files}),
        create_stage(
            "trials",
            run_trials,
            ("read",),
            rate,
            resumable=True,
            cached=True,
            selection=settings.trial_count,
        ),
        create_stage("train", train, ("read",), rate, resumable=True, publish="model"),
        *[create_stage("export", export, ("trials",), {}, publish="conll")] * settings.export,
        report_stage(describe, ("trials", "train"), fails=settings.failing_stage == "report"),
    ]
    return Job(settings, [f._asdict() for f in files], stages, lambda _: nullcontext(Threads(1)))
