"""Write `release.tar.xz` and `names.json`, the fixtures of test_released.py.

Run it only for a release, with that release's lib, jobs and conf on PYTHONPATH:
python -m tests.released.generate /tmp/example
The directory must not exist. Its path is stored in the manifests.
"""

import contextlib
import json
import random
import sys
import tarfile
from pathlib import Path

import kaname
from benchmarks import made_models
from tests.released import interface


def write_inputs(directory):
    stream = random.Random(0)
    people = {"doctor": ["医者", "医師"], "teacher": ["先生", "教師"], "child": ["子供", "児童"]}
    actions = {"came": "来た", "ran": "走った", "slept": "寝た", "laughed": "笑った"}
    pairs = [
        (f"the {person} {action} .", noun, verb)
        for person, nouns in people.items()
        for noun in nouns
        for action, verb in actions.items()
    ]
    documents = [stream.choices("abcde", k=40) for _ in range(4)]

    def format_conll(vowels):
        for words in documents:
            yield "# newdoc"
            yield from (f"{word} {'B-vowel' if word in vowels else 'O'}" for word in words)

    items = (
        {"id": index, "text": f"{context} [MASK]", "correct": "a", "wrong": "b"}
        for index, context in enumerate(["a b", "c", "b c", "c c a"])
    )
    files = {
        "corpus.tsv": (f"{english}\t{noun}が{verb}。" for english, noun, verb in pairs),
        "bitext.txt": (f"{noun} が {verb} 。 ||| {english}" for english, noun, verb in pairs),
        "counters.txt": ["猫が3匹いる。", "本を2冊買った。", "学生が5人来た。"],
        "items.jsonl": map(json.dumps, items),
        "tagged.conll": format_conll("ae"),
        "annotator.conll": format_conll("a"),
    }
    for name, lines in files.items():
        (directory / name).write_text("".join(f"{line}\n" for line in lines))
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    sizes["num_attention_heads"] = 2
    tokenizer = made_models.masked_tokenizer("abcde")
    made_models.saved(directory / "masked", made_models.masked_model(tokenizer, **sizes), tokenizer)
    tokenizer = made_models.causal_tokenizer("abc ")
    made_models.saved(directory / "causal", made_models.causal_model(tokenizer, **sizes), tokenizer)


def remove_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def generate_fixtures(directory, output_directory):
    directory.mkdir()
    write_inputs(directory)
    names = {
        "commands": sorted(interface.list_command_names()),
        "settings": sorted(interface.list_setting_names()),
        "api": sorted(interface.list_api_names()),
        "columns": {},
    }
    expected = {}
    with contextlib.chdir(directory):
        interface.run_command("align bitext.txt --save-model aligner --out trained.links")
        interface.run_command("align bitext.txt --model aligner --out applied.links")
        for job, command in interface.JOB_COMMANDS.items():
            interface.run_command(f"{command} --out runs/{job}")
            names["columns"][job] = sorted(interface.list_column_names(directory / "runs" / job))
            results = kaname.Results(f"runs/{job}")
            result_names = {column.partition(".")[0] for column in names["columns"][job]}
            row_counts = {name: len(results.arrow(name)) for name in sorted(result_names)}
            expected[job] = {"row_counts": row_counts, "tables": results.tables()}
        for export_format in interface.EXPORT_FORMATS:
            interface.run_command(
                f"export runs/paraphrase --format {export_format} --out export.{export_format}"
            )
    (directory / "expected.json").write_text(json.dumps(expected))
    (output_directory / "names.json").write_text(json.dumps(names, indent=0) + "\n")
    with tarfile.open(output_directory / "release.tar.xz", "w:xz") as archive:
        archive.add(directory, ".", filter=remove_owner)


if __name__ == "__main__":
    generate_fixtures(Path(sys.argv[1]).resolve(), Path(__file__).parent)
