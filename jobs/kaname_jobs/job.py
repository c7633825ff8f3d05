"""What the jobs that end in a report share: running their stages, or only planning them."""

import os
import platform
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from typing import Any, NamedTuple

from kaname import storage
from kaname.files import File
from kaname.report import stage as report
from kaname.results import Results
from kaname.run.directory import Run, plan_run
from kaname.run.manifest import Manifest
from kaname.run.stages import Stage
from kaname.settings import Settings
from kaname.workers import Step, Threads, Workers
from kaname_jobs.progress import Progress

PACKAGES = ("kaname", "pyarrow", "numpy", "ray", "torch", "transformers")


class Job(NamedTuple):
    settings: Settings
    inputs: Sequence[dict[str, Any]]
    stages: Sequence[Stage]
    workers: Callable[[Step], AbstractContextManager[Workers]]

    def run(
        self, out: str | os.PathLike[str], *, quiet: bool = False, overwrite: bool = False
    ) -> Results:
        url, names = storage.absolute(out), [stage.name for stage in self.stages]
        settings = self.settings.model_dump(mode="json")
        manifest = Manifest(self.settings.job, settings, list(self.inputs), versions(), names)
        has_results = any(stage.publish not in (None, report.NAME) for stage in self.stages)
        stages = [
            replace(stage, is_optional=has_results) if stage.name == report.NAME else stage
            for stage in self.stages
        ]
        with closing(Progress(quiet=quiet)) as progress, self.workers(progress.step) as workers:
            run = Run(
                url,
                manifest,
                workers,
                progress,
                Threads(),
                overwrite=overwrite,
                notify=progress.print_message,
            )
            run.execute(stages, _summary, _page)
        return Results(url)

    def plan(self, out: str) -> list[dict[str, str]]:
        return planned(self.stages, out, self.settings.job)


class Reporting(NamedTuple):
    """A job that is only a report, which can be had without a run directory."""

    settings: Settings
    files: Sequence[File]
    describe: Callable[[], report.Report]
    roles: Any = None  # what each file stands for, where that changes the report

    def job(self) -> Job:
        identity = {"files": self.files, "settings": self.settings.model_dump(mode="json")}
        stages = [report.report_stage(self.describe, (), roles=self.roles, **identity)]
        inputs = [file._asdict() for file in self.files]
        return Job(self.settings, inputs, stages, lambda _: nullcontext(Threads()))


def planned(stages: Sequence[Stage], out: str, job: str) -> list[dict[str, str]]:
    to_run, _ = plan_run(storage.absolute(out), job, stages)
    return [{"stage": s.name, "plan": "run" if s in to_run else "reuse"} for s in stages]


def versions(packages: Iterable[str] = PACKAGES) -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in packages:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found


def _summary(manifest: Manifest) -> str:
    return manifest.stages[report.NAME].facts["summary"]


def _page(manifest: Manifest) -> str:
    parts = manifest.stages[report.NAME].parts or []
    return storage.read(next(part.url for part in parts if part.name == report.PAGE)).decode()
