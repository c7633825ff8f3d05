"""What every job's command has: the same flags, settings, dry run and closing lines."""

import functools
import inspect
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Option

from kaname.errors import KanameError, redact
from kaname_jobs.cli.options import Actors, Dtype, GpusPerActor, Json, RayAddress

if TYPE_CHECKING:
    from kaname.results import Results
    from kaname.settings import Settings
    from kaname_jobs.job import Job, Reporting

Loaded = TypeVar("Loaded", bound="Settings")
OverwriteRun = Annotated[
    bool, Option("--overwrite", help="Replace a finished run of other inputs.")
]
OverwriteFile = Annotated[
    bool, Option("--overwrite", help="Replace an --out file that kaname did not write.")
]


@dataclass
class Flags:
    out: Annotated[str, Option(metavar="URL", help="The run directory.")]
    preset: Annotated[str | None, Option(help="A paper's settings.")] = None
    config: Annotated[str | None, Option(metavar="FILE", help="Settings in YAML.")] = None
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Any setting.")
    ] = None
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan, and run nothing.")] = False
    overwrite: OverwriteRun = False
    as_json: Json = False

    def __post_init__(self) -> None:
        self._started = time.perf_counter()
        self.options: dict[str, Any] = {}  # of the command itself

    def settings(self, kind: type[Loaded], **implied: Any) -> Loaded:
        """An option sets the setting of its name, unless it was left at None or False."""
        from kaname.yaml_files import plain

        pairs = [assignment.partition("=") for assignment in self.assignments or []]
        for name, sign, _ in pairs:
            if not sign:
                raise KanameError(f"--set takes NAME=VALUE, not {name!r}.")
        given = {
            name: value
            for name, value in (vars(self) | self.options | implied).items()
            if name in kind.model_fields and value is not None and value is not False
        }
        for name, _, text in pairs:
            [(name, value)] = plain({name.strip(): text.strip()}).items()
            if str(given.setdefault(name, value)) != str(value):
                raise KanameError(f"Setting {name!r} is given twice: {given[name]} and {value}.")
        return kind.load(self.preset, self.config, **given)

    def run(self, job: "Job") -> "Results | None":
        from kaname_jobs.cli.output import print_json, print_table, print_tables

        if self.dry_run:
            plan = job.plan(self.out)
            print_json({"stages": plan}) if self.as_json else print_table(plan)
            return None
        results = job.run(self.out, overwrite=self.overwrite)
        if not self.as_json:
            print_tables(results.described_tables())
        self.close(results)
        return results

    def close(self, results: "Results") -> None:
        from kaname_jobs.cli.output import print_json, print_text

        if self.as_json:
            print_json(results.manifest.as_json(results.url) | {"tables": results.tables()})
            return
        seconds = time.perf_counter() - self._started
        print_text(results.manifest.summary)
        print_text(redact(f"Wrote {self.out} in {seconds:.1f} s. See its report.html."))


@dataclass
class RayFlags(Flags):
    ray_address: RayAddress = None
    actors: Actors = None
    gpus_per_actor: GpusPerActor = None
    dtype: Dtype = None


def show(reporting: "Reporting", out: str | None, as_json: bool, overwrite: bool = False) -> None:
    from kaname_jobs.cli.output import print_json, print_tables, print_text

    if out:
        Flags(out, overwrite=overwrite, as_json=as_json).run(reporting.job())
        return
    report = reporting.describe()
    if as_json:
        tables = {table["title"]: table["rows"] for table in report.tables()}
        print_json({"summary": report.summary, "tables": tables})
    else:
        print_tables(report.tables())
        print_text(report.summary)


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Offer the fields of a command's `flags` parameter as its last options."""
    own = dict(inspect.signature(command).parameters)
    kind = own.pop("flags").annotation
    shared = inspect.signature(kind).parameters

    @functools.wraps(command)
    def expanded(**given: Any) -> None:
        flags = kind(**{name: given.pop(name) for name in shared if name in given})
        flags.options = given
        command(flags, **given)

    offered = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own.values(), *shared.values())]
    expanded.__signature__ = inspect.Signature(offered)  # type: ignore[attr-defined]
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in offered}
    return expanded
