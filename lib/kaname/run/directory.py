"""Runs a job's stages in a run directory, so that it can be killed at any moment.

Stages write under `work/`. Only when all have finished do their results replace the earlier ones,
and only then is the work of earlier commands removed.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Protocol

from kaname import storage
from kaname.errors import KanameError, format_error
from kaname.run import inputs
from kaname.run.inventory import INVENTORY, Inventory, get_parents
from kaname.run.lease import LEASE, Lease
from kaname.run.manifest import FINISHED, PENDING, REPORT, WORK, Manifest, Record, load_manifests
from kaname.run.publication import Notify, Publisher, verify_parts
from kaname.run.stages import Output, Plan, Stage, Workplace, fingerprints, plan
from kaname.workers import Threads, Workers

Describe = Callable[[Manifest], str]


class Observer(Protocol):
    def starting(self, stage: str) -> None: ...

    def finished(self, stage: str, record: Record, *, reused: bool) -> None: ...


def ignore_message(message: str) -> None:
    """No-op, for a caller that shows no messages."""


def history(url: str, job: str) -> list[Manifest]:
    """The earlier commands of a run directory, newest first. Any other folder is refused."""
    found = load_manifests(url)
    others = [n for n in storage.children(url) if n not in (LEASE, INVENTORY) and n[0] != "."]
    if not found and (others or storage.is_file(url)):
        raise KanameError(f"{url} exists and is not a kaname run. Give a new or empty folder.")
    for other in {manifest.job for manifest in found} - {job}:
        raise KanameError(
            f"{url} holds a run of another job, `{other}`. Give a new or empty folder."
        )
    return found


def plan_run(url: str, job: str, stages: Sequence[Stage]) -> Plan:
    """What a command would run. It writes nothing, and trusts parts that have the right size."""
    manifests = history(url, job)
    inventory = Inventory.load(url, manifests)

    def is_usable(parts: list[storage.Part]) -> bool:
        return storage.all_present(parts) or verify_parts(inventory, Threads(), parts)

    return plan(stages, _list_records(manifests, inventory), is_usable)


def _list_records(manifests: Sequence[Manifest], inventory: Inventory) -> list[Record]:
    """Published records come first, as reusing them copies nothing."""
    records = (record for manifest in manifests[::-1] for record in manifest.stages.values())
    return [*records, *inventory.records.values()]


class Run:
    def __init__(
        self,
        url: str,
        manifest: Manifest,
        workers: Workers,
        observer: Observer,
        verifiers: Workers | None = None,
        *,
        overwrite: bool = False,
        notify: Notify = ignore_message,
    ) -> None:
        self.url, self.manifest, self.workers, self.observer = url, manifest, workers, observer
        self._verifiers = verifiers or workers
        self._overwrite, self._notify = overwrite, notify
        self._lease = Lease(url)
        self._inventory = Inventory(url)

    def execute(self, stages: Sequence[Stage], summary: Describe, report: Describe) -> None:
        history(self.url, self.manifest.job)
        with self._lease:
            manifests = history(self.url, self.manifest.job)
            previous = Manifest.load(self.url, FINISHED)
            self._inventory = Inventory.load(self.url, manifests)
            self._inventory.recover_open_directories()
            inputs.check_inputs_not_owned(self.manifest, self._inventory)
            if previous and not self._overwrite:
                inputs.check_same_inputs(self.manifest, previous, self.url)
            verify = partial(verify_parts, self._inventory, self._verifiers)
            to_run, earlier = plan(stages, _list_records(manifests, self._inventory), verify)
            self.manifest.stages = {s.name: earlier[s.name] for s in stages if s.name in earlier}
            if previous:
                self._announce_replacement(previous)
            try:
                self._run_stages(stages, to_run)
                self._publish(stages, previous, summary, report)
            except Exception as error:
                self.manifest.error = format_error(error)
                with suppress(KanameError):
                    self._save()
                raise
        if self.manifest.error:
            raise KanameError(f"The results in {self.url} are complete. {self.manifest.error}")

    def _announce_replacement(self, previous: Manifest) -> None:
        paths = self._inventory.get_paths(
            part
            for name, record in previous.stages.items()
            if self.manifest.stages.get(name) != record
            for part in record.parts or []
        )
        if directories := sorted({get_parents(path)[-1] + "/" for path in paths} - {f"{WORK}/"}):
            changes = inputs.describe_changes(self.manifest, previous)
            reason = "; ".join(changes) or "damaged, or written by another version of kaname"
            self._notify(f"Replacing {', '.join(directories)} in {self.url} ({reason}).")

    def _save(self, name: str = PENDING) -> None:
        self._lease.confirm()
        order = [stage for stage in self.manifest.plan if stage in self.manifest.stages]
        self.manifest.stages = {stage: self.manifest.stages[stage] for stage in order}
        self._inventory.save()
        self.manifest.save(self.url, name)

    def _run_stages(self, stages: Sequence[Stage], to_run: Sequence[Stage]) -> None:
        expected = fingerprints(stages)
        directories = {s.name: f"{WORK}/{s.name}-{s.digest(expected)}" for s in stages}
        retained = self._inventory.retained_directories
        retained |= dict.fromkeys(retained, False)
        retained |= {directories[stage.name]: True for stage in stages if stage.resumable}
        self._save()
        self.workers.require(f"{self.url}/{PENDING}")
        for stage in stages:
            if stage in to_run:
                try:
                    self._work(stage, expected[stage.name], directories[stage.name])
                except Exception as error:
                    if not stage.is_optional:
                        raise
                    self.manifest.error = f"The {stage.name} failed: {format_error(error)}"
                # A reused output stays, as the command that wrote it may yet be resumed.
                index = to_run.index(stage) + 1
                consumed_paths = self._release(to_run[:index], waiting=to_run[index:])
                self._save()
                self._inventory.remove_files(consumed_paths)
            elif record := self.manifest.stages.get(stage.name):
                self.observer.finished(stage.name, record, reused=True)

    def _work(self, stage: Stage, fingerprint: str, directory: str) -> None:
        self.observer.starting(stage.name)
        started, inventory = time.time(), self._inventory
        earlier_paths = inventory.select_files(directory)
        inventory.open_directory(directory)
        self._save()
        upstream = [self.manifest.stages[name] for name in stage.after]
        try:
            parts, facts = stage.work(
                Workplace(self.workers, f"{self.url}/{directory}"),
                *(Output(record.parts or [], record.facts) for record in upstream),
            )
        except BaseException:
            with suppress(KanameError):
                self._lease.confirm()
                new_paths = inventory.close_directory(directory).keys() - earlier_paths
                inventory.remove_files([] if stage.resumable else new_paths)
                inventory.save()
            raise
        self._lease.confirm()
        sizes = inventory.close_directory(directory)
        inventory.add_parts(parts)
        if not stage.resumable:
            inventory.remove_files(sizes.keys() - inventory.get_paths(parts))
        size = sum(part.size for part in parts)
        scratch = max(sum(sizes.values()) - size, 0)
        record = Record(fingerprint, parts, facts, started, time.time() - started, size, scratch)
        self.manifest.stages[stage.name] = inventory.records[fingerprint] = record
        self.observer.finished(stage.name, record, reused=False)

    def _release(self, stages: Sequence[Stage], waiting: Sequence[Stage]) -> set[str]:
        """Unlist the outputs of `stages` that nothing will read again, and return their paths."""
        needed = {name for stage in waiting for name in stage.after}
        paths = self._inventory.get_paths(self.manifest.get_parts())
        for stage in stages:
            is_kept = stage.publish or stage.cached or stage.resumable or stage.name in needed
            if (record := self.manifest.stages.get(stage.name)) and not is_kept:
                self.manifest.stages[stage.name] = replace(record, parts=None)
        return paths - self._inventory.get_paths(self.manifest.get_parts())

    def _publish(
        self,
        stages: Sequence[Stage],
        previous: Manifest | None,
        summary: Describe,
        report: Describe,
    ) -> None:
        inventory, manifest = self._inventory, self.manifest
        publisher = Publisher(inventory, previous, self._notify)
        self._release(stages, waiting=[])
        draft_paths = inventory.get_paths(manifest.get_parts())
        publisher.archive_previous(stages, manifest)
        manifest.stages |= publisher.copy_results(stages, manifest)
        manifest.summary, page = "Finished without a report.", None
        if not manifest.error:
            try:
                manifest.summary = summary(manifest)
                page = report(manifest).encode()
            except Exception as error:
                manifest.error = f"The report failed: {format_error(error)}"
        self._save(FINISHED)
        results = [p for p in manifest.get_parts() if not p.url.startswith(f"{self.url}/{WORK}/")]
        results += [publisher.write_file(REPORT, page)] if page else []
        publisher.remove_stale_results(results)
        storage.remove_file(f"{self.url}/{PENDING}")
        unused_paths = inventory.select_files(WORK) - inventory.get_paths(manifest.get_parts())
        inventory.remove_files(
            path
            for path in unused_paths
            if path in draft_paths or get_parents(path)[-2] not in inventory.retained_directories
        )
        inventory.save()
