"""The chain of tools that kaname replaces, as shell steps that keep two cores busy."""

import os
import shlex
import sys
from pathlib import Path

from benchmarks.measure import Cost, measure

STEPS = shlex.join([sys.executable, str(Path(__file__).with_name("peer_steps.py"))])
SORT = "LC_ALL=C sort -S 2G -T ."


def together(*commands: str) -> str:
    started = "".join(f"({command}) & job{n}=$!; " for n, command in enumerate(commands))
    return started + " && ".join(f"wait $job{n}" for n in range(len(commands)))


def giza(source: str, target: str) -> str:
    text = f"clean.{source}_clean.{target}.snt"
    words = f"clean.{source}.vcb clean.{target}.vcb"
    return (
        f"snt2cooc.out {words} {text} > {source}.cooc && "
        # GIZA++ crashes where USER is unset.
        f"USER=giza GIZA++ -s clean.{source}.vcb -t clean.{target}.vcb -c {text} -o {source} "
        f"-CoocurrenceFile {source}.cooc -m1 5 -m2 5 -m3 0 -m4 0 -hmmiterations 0 "
        "-model1dumpfrequency 0 -model2dumpfrequency 5 -nodumps 0 -onlyaldumps 1"
    )


SYMMETRISE = "atools -i forward -j reverse -c grow-diag-final > links"
ALIGNERS = {
    "eflomal": f"eflomal-align -s clean.ja -t clean.en -f forward -r reverse && {SYMMETRISE}",
    "fast_align": (
        "paste clean.ja clean.en | sed 's/\\t/ ||| /' > bitext && "
        "fast_align -i bitext -d -o -v > forward && "
        f"fast_align -i bitext -d -o -v -r > reverse && {SYMMETRISE}"
    ),
    "giza": (
        f"plain2snt.out clean.ja clean.en && {{ {together(giza('ja', 'en'), giza('en', 'ja'))}; }}"
        " && giza2bal.pl -d ja.A2.5 -i en.A2.5"
        " | symal -alignment=grow -diagonal=yes -final=yes -both=no > links"
    ),
}


def phrase_table_steps(corpus: Path, aligner: str, repeats: str) -> dict[str, str]:
    extract = "extract clean.en.{0} clean.ja.{0} links.{0} pairs.{0} 7"
    return {
        "tokenise": together(
            f"cut -f1 {shlex.quote(str(corpus))} | tokenizer.perl -q -l en > tokens.en",
            f"cut -f2 {shlex.quote(str(corpus))} | {STEPS} mecab > tokens.ja",
        ),
        "clean": f"{STEPS} clean {repeats}",
        "align": ALIGNERS[aligner],
        "extract": "half=$(( ($(wc -l < links) + 1) / 2 )); "
        "for file in clean.en clean.ja links; do split -d -a1 -l $half $file $file.; done; "
        + together(extract.format(0), extract.format(1)),
        "score": together(
            f"{SORT} pairs.0 pairs.1 > sorted && score sorted none direct --NoLex",
            f"{SORT} pairs.0.inv pairs.1.inv > sorted.inv && "
            f"score sorted.inv none half --NoLex --Inverse && {SORT} half > inverse",
        )
        + " && consolidate direct inverse phrase-table",
    }


def run_step(command: str, folder: Path, binaries: Path) -> Cost:
    environment = os.environ | {"PATH": f"{binaries}{os.pathsep}{os.environ['PATH']}"}
    return measure(["bash", "-o", "pipefail", "-c", command], cwd=folder, env=environment)


def pivot_step(threshold: float, min_count: int) -> str:
    return f"rm -rf paraphrases && {STEPS} pivot {threshold} {min_count}"
