"""The published results in ../shared/data, for tests that have asked for the `data` fixture."""

import csv
import json

from tests.support import ROOT

DATA = ROOT.parent / "shared" / "data"


def published(name):
    """The rows of one published result, or None where the data is absent."""
    if not (DATA / name).is_file():
        return None
    with (DATA / name).open(encoding="utf-8") as file:
        return list(map(json.loads, file) if name.endswith(".jsonl") else csv.DictReader(file))
