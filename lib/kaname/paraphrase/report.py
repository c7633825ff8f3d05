"""The report of a paraphrase run. It reads a few row groups, whatever the run's size."""

from typing import Any

from kaname.paraphrase.schema import SIZES
from kaname.parquet import open_parquet
from kaname.report.chart import Chart, Series
from kaname.report.page import Grid, Section, Table
from kaname.report.stage import Report
from kaname.run.manifest import Manifest
from kaname.storage import Part

SAMPLED_GROUPS, ENTRIES_PER_GROUP = 12, 80
PICTURES, PICTURED_TOKENS = 3, 11


def summary(manifest: Manifest) -> str:
    clean, pivot = (manifest.stages[name].facts for name in ("clean", "pivot"))
    reasons = ", ".join(f"{n:,} {why.replace('_', ' ')}" for why, n in clean["dropped"].items())
    dropped = f" (dropped: {reasons})" if reasons else ""
    return (
        f"{pivot['pairs']:,} paraphrase pairs from {clean['kept']:,} of {clean['read']:,} "
        f"sentence pairs{dropped}."
    )


def render(manifest: Manifest) -> str:
    return describe(manifest).drawn()[0]


def describe(manifest: Manifest) -> Report:
    facts = {name: record.facts for name, record in manifest.stages.items()}
    clean = facts["clean"]
    funnel = {"read": clean["read"]} | {f"dropped: {why}": n for why, n in clean["dropped"].items()}
    funnel["kept"] = clean["kept"]
    sizes = [
        {"size": size, "threshold": SIZES[size], "pairs": pairs}
        for size, pairs in facts["pivot"]["sizes"].items()
    ]
    seconds = [{"stage": name, "seconds": r.seconds} for name, r in manifest.stages.items()]
    sections = [
        Section("Sizes", "Pairs at or above each probability.", [Table(sizes, "pairs")]),
        Section(
            "Entries",
            "A sample from across the database.",
            [Table(_entries(manifest.stages["pivot"].parts or []), searchable=True)],
        ),
        Section(
            "Cleaning",
            " ".join(["Every record is kept, or dropped for one reason.", *clean["notes"]]),
            [Table([{"records": what, "count": n} for what, n in funnel.items()], "count")],
        ),
        Section("Alignment", _alignment_text(facts["align"]), _alignment(manifest)),
        Section(
            "Stage times",
            "A reused stage shows the time that it first took.",
            [Table(seconds, "seconds")],
        ),
        Section(
            "Settings",
            ", ".join(f"{name} {version}" for name, version in manifest.versions.items()),
            [Table([{"setting": name, "value": str(v)} for name, v in manifest.settings.items()])],
        ),
    ]
    return Report("Paraphrase database", manifest.summary, sections, manifest.settings["lang"])


def _entries(parts: list[Part]) -> list[dict[str, Any]]:
    entries = []
    for n in range(SAMPLED_GROUPS):
        place = len(parts) * (n + 0.5) / SAMPLED_GROUPS
        file = open_parquet(parts[int(place)].url)
        rows = file.read_row_group(int(place % 1 * file.num_row_groups))
        frequent = rows.sort_by([("pivot_count", "descending")])[:ENTRIES_PER_GROUP]
        entries += frequent.sort_by([("phrase", "ascending"), ("score", "descending")]).to_pylist()
    return [
        {name: row[name] for name in ("phrase", "paraphrase", "score", "probability")}
        | {"pivots": " · ".join(row["pivots"])}
        for row in {(row["phrase"], row["paraphrase"]): row for row in entries}.values()
    ]


def _alignment_text(facts: dict[str, Any]) -> str:
    note = " The first pass is not drawn. Training by agreement need not raise the likelihood."
    return f"{facts['links']:,} links.{note if facts.get('likelihoods') else ''}"


def _alignment(manifest: Manifest) -> list[Chart | Grid]:
    corpus, links = manifest.stages["clean"].parts, manifest.stages["align"].parts
    contents: list[Chart | Grid] = []
    if likelihoods := manifest.stages["align"].facts.get("likelihoods"):
        passes = [str(n + 2) for n in range(len(likelihoods))]
        contents.append(
            Chart("pass", "log-likelihood per token", [Series("", passes, likelihoods)])
        )
    if corpus and links:
        pairs, linked = (open_parquet(p[0].url).read_row_group(0)[:200] for p in (corpus, links))
        grids = [
            Grid(
                pair["text"].split(" "),
                pair["pivot"].split(" "),
                {(link["source"], link["target"]) for link in points},
            )
            for pair, points in zip(pairs.to_pylist(), linked["links"].to_pylist(), strict=True)
        ]
        grids.sort(key=lambda g: sum(abs(len(side) - PICTURED_TOKENS) for side in g[:2]))
        contents += grids[:PICTURES]
    return contents
