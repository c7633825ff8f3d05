"""List the public names of the importable kaname: commands, flags, settings, API and columns."""

import inspect
from importlib import resources

import typer

import kaname
from kaname_jobs import api, cli

# A tiny run of every job, by output directory. Paths are relative to the working directory.
SAMPLE_FLAGS = "--model causal --constraint regex:[abc]* --draws 40 --actors 0"
TAG_FLAGS = "tagged.conll --model masked --epochs 1 --actors 0"
JOB_COMMANDS = {
    "paraphrase": "paraphrase corpus.tsv --keep corpus,links,phrase_table",
    "probe-build": "probe build counters.txt",
    "probe-run": "probe run items.jsonl --model masked --model causal --actors 0",
    "sample-run": f"sample run {SAMPLE_FLAGS} --prompt b --baseline a",
    "sample-train": f"sample train {SAMPLE_FLAGS} --prompt a --rounds 1 --set round_draws=8",
    "tag-sweep": f"tag sweep {TAG_FLAGS} --lengths 16,32 --folds 2",
    "tag-train": f"tag train {TAG_FLAGS} --length 16",
    "tag-predict": "tag predict runs/tag-train tagged.conll --format conll --actors 0",
    "tag-positions": "tag positions runs/tag-sweep",
    "tag-agree": "tag agree tagged.conll annotator.conll",
}
EXPORT_FORMATS = ("ppdb", "moses", "links", "corpus")


def list_command_names(command=None, prefix="kaname"):
    command = command or typer.main.get_command(cli.app)
    yield prefix
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    yield from (f"{prefix} <argument {index}>" for index in range(len(arguments)))
    for option in (p for p in command.params if p not in arguments):
        yield from (f"{prefix} {flag}" for flag in option.opts)
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from list_command_names(subcommand, f"{prefix} {name}")


def list_setting_names():
    for name in kaname.__all__:
        yield from (f"{name}.{f}" for f in getattr(getattr(kaname, name), "model_fields", ()))
    for job in (resources.files("kaname_conf") / "presets").iterdir():
        yield from (f"preset {job.name}/{preset.name}" for preset in job.iterdir())


def list_parameter_names(name, function):
    yield name
    for index, parameter in enumerate(inspect.signature(function).parameters.values()):
        is_positional = parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        yield f"{name}({parameter.name}{f' at {index}' * is_positional})"


def list_api_names():
    yield from (f"kaname.{name}" for name in kaname.__all__)
    for name, function in inspect.getmembers(api, inspect.isfunction):
        if function.__module__ == api.__name__ and not name.startswith("_"):
            yield from list_parameter_names(f"api.{name}", function)
    methods = {
        kaname.Results: "__init__ arrow pandas tables figures",
        kaname.ParaphraseDB: "__init__ __len__ lookup lookup_many example rewrite scan",
    }
    for owner, names in methods.items():
        for name in names.split():
            yield from list_parameter_names(f"{owner.__name__}.{name}", getattr(owner, name))
    yield from (f"Verdict.{field}" for field in api.Verdict._fields)


def list_column_names(run_directory):
    """The Parquet columns of each published result of a run."""
    results = kaname.Results(run_directory)
    for name in sorted({path.parent.name for path in run_directory.glob("*/*.parquet")}):
        yield from (f"{name}.{column}" for column in results.arrow(name).column_names)


def run_command(command):
    cli.app(command.split(), standalone_mode=False)
