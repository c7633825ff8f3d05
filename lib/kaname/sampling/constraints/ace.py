"""Attempto Controlled English, as judged by one APE process on a pipe."""

import json
import os
import shutil
import subprocess
import threading
import weakref

from defusedxml import ElementTree

from kaname.errors import KanameError
from kaname.sampling.constraints import ACCEPTED, Constraint, Verdict, rejected

# A text goes in as a list of code points, so nothing in it is read as Prolog.
_LOOP = """
set_stream(user_output, encoding(utf8)), prompt(_, ''), writeln(ready), flush_output, repeat,
read_term(user_input, Codes, []),
( Codes == end_of_file -> halt
; atom_codes(Text, Codes),
  ape:get_ape_results_timelimit([text=Text, guess=on, solo=drs], Result, %f),
  atomic_list_concat(Lines, '\\n', Result), atomic_list_concat(Lines, ' ', Line),
  writeln(Line), flush_output, fail )
"""
GRACE_SECONDS = 5  # for APE to keep its own time limit, before it is killed
HOW_TO_INSTALL = (
    "Get https://github.com/Attempto/APE, copy Attempto/Clex's clex_lexicon.pl into its "
    "prolog/lexicon, run `make install` there, and give that folder with --ape or in KANAME_APE."
)


def find_ape(given: str | None) -> str:
    named = given or os.environ.get("KANAME_APE") or shutil.which("ape.exe") or ""
    path = os.path.expanduser(named)
    path = os.path.join(path, "ape.exe") if os.path.isdir(path) else path
    if not os.path.isfile(path):
        raise KanameError(f"There is no APE{f' at {path}' if path else ''}. {HOW_TO_INSTALL}")
    if not shutil.which("swipl"):
        raise KanameError("APE needs SWI-Prolog's `swipl` on PATH (Debian: swi-prolog-nox).")
    return os.path.abspath(path)


class Ace(Constraint):
    def __init__(self, path: str, seconds: float) -> None:
        self._path, self._seconds = find_ape(path), seconds
        self._start()

    def _start(self) -> None:
        # APE's own goal runs before ours, and `-version` is the least that it will do.
        command = ["swipl", "-x", self._path, "-g", _LOOP % self._seconds, "--", "-version"]
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            encoding="utf-8",
            errors="replace",
        )
        self._stop = weakref.finalize(self, _stop, self._process)
        if "ready\n" not in (self._process.stdout or ()):
            raise KanameError(f"{self._path} did not start. {HOW_TO_INSTALL}")

    def check(self, text: str) -> Verdict:
        if self._process.poll() is not None:
            self._stop()
            self._start()
        assert self._process.stdin
        assert self._process.stdout
        watchdog = threading.Timer(self._seconds + GRACE_SECONDS, self._process.kill)
        watchdog.start()
        try:
            print(json.dumps([*map(ord, text)]), ".", file=self._process.stdin, flush=True)
            answer = self._process.stdout.readline().strip()
        finally:
            watchdog.cancel()
        if answer.startswith("drs("):
            return rejected("no sentence") if answer == "drs([],[])" else ACCEPTED
        if not answer.startswith("<"):
            self._stop()
            raise RuntimeError("APE gave no answer")
        printable = "".join(c if c.isprintable() else " " for c in answer)
        error = next(ElementTree.fromstring(printable).iter("message")).attrib
        if error["type"] == "ws":  # APE's own failures, its time limit among them
            raise RuntimeError(f"APE failed: {error['value'][:200]}")
        return rejected(f"{error['type']}: {error['value']} {error['repair']}".strip())


def _stop(process: "subprocess.Popen[str]") -> None:
    process.kill()
    process.communicate()
