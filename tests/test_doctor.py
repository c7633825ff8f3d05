import json

from tests import support


def test_doctor_passes_a_writable_folder_and_leaves_nothing_in_it(tmp_path):
    rows = json.loads(support.kaname("doctor", tmp_path, "--json").stdout)
    assert {row["check"] for row in rows if row["state"] == "ok"} >= {
        "Java",
        "dictionaries",
        str(tmp_path),
    }
    assert not list(tmp_path.iterdir())


def test_doctor_names_each_fix(tmp_path):
    file = support.write(tmp_path / "file", ["x"])
    done = support.kaname("doctor", file, "--ape", tmp_path, "--json", check=False)
    failed = {
        row["check"]: row["note"] for row in json.loads(done.stdout) if row["state"] == "failed"
    }
    assert done.returncode == 1
    assert "make install" in failed["APE"]
    assert "permissions" in failed[str(file)]
