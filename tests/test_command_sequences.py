"""Seeded random sequences of commands, kills and users' changes lose nothing."""

import posixpath
import random
import threading
from contextlib import suppress

import pytest

from kaname import KanameError, Results, storage
from kaname.run import lease
from kaname.run.inventory import INVENTORY
from kaname_jobs import api
from tests.tiny_job import create_job, get_expected_results

STEP_COUNT = 30
BOOKKEEPING = {"pending.json", INVENTORY, lease.LEASE}


class Killed(BaseException):
    pass


class Simulation:
    """Runs commands on one run directory, and tracks what must survive them."""

    def __init__(self, url, corpus, seed, monkeypatch):
        self.url, self.corpus, self.random = url, corpus, random.Random(seed)
        self.settings = {"rate": 1, "trial_count": 2, "export": True}
        self.user_files = {}  # path by content, which is unique
        self.completed_tasks = set()
        self.remaining_operations = None
        self.is_killed = False
        self.lock = threading.Lock()
        for name in ("write", "copy", "remove_file"):
            monkeypatch.setattr(storage, name, self.intercept(getattr(storage, name)))

    def intercept(self, operation):
        """After a kill every change fails, so no exception handler can tidy up."""

        def run_operation(url, *arguments):
            with self.lock:
                if self.remaining_operations is not None:
                    self.remaining_operations -= 1
                    if self.remaining_operations < 0:
                        raise Killed
            if arguments and url.endswith(".done"):
                assert url not in self.completed_tasks, "a finished task ran again"
                self.completed_tasks.add(url)
            return operation(url, *arguments)

        return run_operation

    def read_files(self):
        paths = {
            *storage.sizes(self.url),
            *(f"work/{p}" for p in storage.sizes(storage.resolve(f"{self.url}/work"))),
        }
        urls = {path: f"{self.url}/{path}" for path in paths - BOOKKEEPING}
        return {path: storage.read(url) for path, url in urls.items() if storage.is_file(url)}

    def rerun(self):
        job = create_job(self.corpus, **self.settings)
        job.run(self.url, quiet=True)
        self.is_killed = False
        results = {
            path: content
            for path, content in self.read_files().items()
            if path.startswith(("model/", "conll/"))
        }
        expected = get_expected_results(self.corpus.read_text(), job.settings)
        assert expected.keys() <= results.keys()
        for path, content in results.items():
            assert content in self.user_files or content == expected[path]

    def change_settings(self):
        choices = {"rate": [1, 2, 3], "trial_count": [1, 2, 3], "export": [True, False]}
        name = self.random.choice(list(choices))
        self.settings[name] = self.random.choice(choices[name])
        self.random.choice([self.rerun, self.kill])()

    def change_corpus(self):
        self.corpus.write_text(self.random.choice(["one", "two"]))
        self.random.choice([self.rerun, self.kill])()

    def fail(self):
        before = self.read_files()
        failing_stage = self.random.choice(["read", "trials", "train", "export"])
        settings = self.settings | {"export": True, "failing_stage": failing_stage}
        with pytest.raises(KanameError, match="names no column"):
            create_job(self.corpus, **settings).run(self.url, quiet=True)
        after = self.read_files()
        lost_paths = {path for path in before if after.get(path) != before[path]}
        # A stage that this command ran again is scratch once it has been consumed.
        assert not {path for path in lost_paths if not path.startswith("work/read-")}

    def kill(self):
        self.remaining_operations = self.random.randrange(70)
        self.is_killed = True
        with suppress(Killed):
            create_job(self.corpus, **self.settings).run(self.url, quiet=True)
        self.remaining_operations = None

    def write_user_file(self, path):
        content = f"user content {self.random.random()}".encode()
        self.user_files.pop(self.read_files().get(path), None)
        self.user_files[content] = path
        url = f"{self.url}/{path}"
        if storage.is_local(url) and storage.exists(url):
            with open(url, "wb") as stream:  # in place, as an editor does
                stream.write(content)
        else:
            storage.write(url, content)

    def add_user_file(self):
        directories = {"", "work", "work/mine", "model/.git", "conll", "report"}
        if not self.is_killed:
            directories |= {posixpath.dirname(path) for path in self.read_files()}
        name = f"notes-{self.random.randrange(3)}.txt"
        self.write_user_file(posixpath.join(self.random.choice(sorted(directories)), name))

    def edit_result(self):
        paths = ["conll/0.conll", "conll/2.conll", "report.html", "report/tables.json"]
        if not self.is_killed:
            self.write_user_file(self.random.choice([*paths, "model/config.json"]))

    def clean(self):
        self.rerun()
        api.clean_run(self.url)
        self.completed_tasks.clear()
        used_paths = {
            p.url.removeprefix(f"{self.url}/") for p in Results(self.url).manifest.get_parts()
        }
        leftovers = {
            path
            for path, content in self.read_files().items()
            if path not in used_paths and content not in self.user_files
        }
        markers = {path.replace(".trial", ".done") for path in used_paths if ".trial" in path}
        assert leftovers <= markers | {"manifest.json", "report.html"}
        assert {
            stage["plan"] for stage in create_job(self.corpus, **self.settings).plan(self.url)
        } == {"reuse"}

    def check_user_files(self):
        files = self.read_files()
        for content, path in self.user_files.items():
            if "notes-" in path:
                assert files[path] == content
            else:
                assert any(p.endswith(path) and files[p] == content for p in files)


@pytest.mark.parametrize("layout", ["local", "linked work", "remote"])
@pytest.mark.parametrize("seed", [0, 1, 2, 17])
def test_random_command_sequence_loses_nothing(seed, layout, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(lease, "BEAT_SECONDS", 600)
    (corpus := tmp_path / "corpus.txt").write_text("one")
    url = f"memory://{tmp_path.name}/run[1]" if layout == "remote" else str(tmp_path / "run[1]")
    simulation = Simulation(url, corpus, f"{seed} {layout}", monkeypatch)
    simulation.rerun()
    if layout == "linked work":
        (tmp_path / "run[1]/work").symlink_to((tmp_path / "run[1]/work").rename(tmp_path / "disk"))
    weights = {"rerun": 2, "change_settings": 6, "change_corpus": 2, "fail": 2, "kill": 2}
    weights |= {"add_user_file": 3, "edit_result": 3, "clean": 1}
    for action in [*simulation.random.choices([*weights], weights.values(), k=STEP_COUNT), "clean"]:
        print(action, simulation.settings)  # shown if the test fails
        getattr(simulation, action)()
        simulation.check_user_files()
