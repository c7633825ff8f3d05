"""Compatibility with release 0.3.0 (format 1): its stored runs and its public names."""

import json
import tarfile
from pathlib import Path

import pytest

import kaname
from tests.released import interface

FIXTURE_DIRECTORY = Path(interface.__file__).parent
RELEASED_NAMES = json.loads((FIXTURE_DIRECTORY / "names.json").read_text())


@pytest.fixture
def release_directory(tmp_path, monkeypatch):
    """The working directory, with the inputs and outputs of `released/generate.py`."""
    with tarfile.open(FIXTURE_DIRECTORY / "release.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("category", "list_names"),
    [
        ("commands", interface.list_command_names),
        ("settings", interface.list_setting_names),
        ("api", interface.list_api_names),
    ],
)
def test_released_names_still_exist(category, list_names):
    assert set(RELEASED_NAMES[category]) - set(list_names()) == set()


@pytest.mark.parametrize("job", interface.JOB_COMMANDS)
def test_released_run_opens(release_directory, job, capsys):
    expected = json.loads(Path("expected.json").read_text())[job]
    results = kaname.Results(f"runs/{job}")
    row_counts = {name: len(results.pandas(name)) for name in expected["row_counts"]}
    assert row_counts == expected["row_counts"]
    tables = json.loads(json.dumps(results.tables()))
    if job == "paraphrase":  # its tables are computed on read, and may gain rows
        assert tables.keys() >= expected["tables"].keys()
    else:
        assert tables == expected["tables"]
    assert all("<svg" in figure for figure in results.figures().values())
    interface.run_command(f"status runs/{job} --json")
    assert json.loads(capsys.readouterr().out)["state"] == "complete"


@pytest.mark.parametrize("job", interface.JOB_COMMANDS)
def test_new_run_has_released_columns(release_directory, job):
    """`tag predict` and `tag positions` also read a released run as their input."""
    interface.run_command(f"{interface.JOB_COMMANDS[job]} --out new")
    columns = interface.list_column_names(release_directory / "new")
    assert set(RELEASED_NAMES["columns"][job]) - set(columns) == set()


@pytest.mark.parametrize("export_format", interface.EXPORT_FORMATS)
def test_released_database_exports_unchanged(release_directory, export_format):
    interface.run_command(f"export runs/paraphrase --format {export_format} --out new.txt")
    assert Path("new.txt").read_text() == Path(f"export.{export_format}").read_text()


def test_released_database_answers_lookups(release_directory):
    entries = kaname.ParaphraseDB("runs/paraphrase").lookup("医者")
    assert "医師" in [entry.paraphrase for entry in entries]


def test_released_aligner_predicts_same_links(release_directory):
    interface.run_command("align bitext.txt --model aligner --out new.links")
    assert Path("new.links").read_text() == Path("applied.links").read_text()


def test_released_proposal_loads(release_directory):
    config_path = Path("runs/sample-train/model/adapter_config.json")
    config = json.loads(config_path.read_text())
    config["base_model_name_or_path"] = str(release_directory / "causal")
    adapter_directory = config_path.parent.copy(Path("adapter"))
    (adapter_directory / config_path.name).write_text(json.dumps(config))
    interface.run_command(
        "sample run --model adapter --constraint regex:.* --prompt a --draws 4 --actors 0 --out new"
    )
    assert len(kaname.Results("new").arrow("draws")) == 4
