"""The stages that gather what a sweep's trials predicted. A view is a word in one window."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from kaname.parquet import read_parquet, write_parquet
from kaname.run.stages import Output, Workplace, part_url
from kaname.tagging.corpus import Corpus
from kaname.tagging.trials import Condition, Trial


def views_of(trials: Sequence[Trial], done: Output) -> Iterator[tuple[Trial, pa.Table]]:
    return zip(trials, map(read_parquet, done.parts[0::2]), strict=True)


def final_views(views: pa.Table) -> pa.Table:
    """One for each word, in order."""
    return views.filter(views["best"]).sort_by("word")


def predictions(trials: Sequence[Trial], place: Workplace, source: Output, done: Output) -> Output:
    corpus, parts = Corpus.of(source.parts[0], source.facts["labels"]), []
    names, labels = pa.array(corpus.names), pa.array(corpus.scheme.labels)
    forms = read_parquet(source.parts[0], ["words"])["words"].combine_chunks().flatten()
    for n, (trial, views) in enumerate(views_of(trials, done)):
        final = final_views(views)
        word = final["word"].to_numpy()
        document = corpus.pieces.document_of(word)
        told = trial.condition._asdict() | {"seed": trial.seed, "fold": trial.fold}
        columns = {name: pa.repeat(value, len(word)) for name, value in told.items()} | {
            "document": names.take(document),
            "word": word - corpus.pieces.documents[document],
            "form": forms.take(word),
            "gold": labels.take(corpus.gold[word]),
            "predicted": labels.take(final["predicted"]),
            "confidence": final["confidence"],
        }
        parts.append(write_parquet(part_url(place.folder, n), pa.table(columns)))
    return Output(parts, {})


def positions(trials: Sequence[Trial], place: Workplace, source: Output, done: Output) -> Output:
    """How often each pair of a gold and a predicted label occurs at each place in the window."""
    corpus, counted = Corpus.of(source.parts[0], source.facts["labels"]), []
    labels = pa.array(corpus.scheme.labels)
    keys = [*Condition._fields, "position", "gold", "predicted"]
    for trial, views in views_of(trials, done):
        columns = {name: pa.repeat(x, len(views)) for name, x in trial.condition._asdict().items()}
        columns |= {"position": views["position"], "predicted": labels.take(views["predicted"])}
        table = pa.table(columns | {"gold": labels.take(corpus.gold[views["word"].to_numpy()])})
        counted.append(table.group_by(keys).aggregate([([], "count_all")]))
    table = pa.concat_tables(counted).group_by(keys).aggregate([("count_all", "sum")])
    table = table.rename_columns([*keys, "count"]).sort_by([(key, "ascending") for key in keys])
    return Output([write_parquet(part_url(place.folder, 0), table)], {})
