"""Results with one row for each trial. They are converted a column at a time, for speed."""

from __future__ import annotations

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np

from pytest_convergence.errors import InputError
from pytest_convergence.model.rows import FIELDS, OPTIONAL_FIELDS, trials_from_columns
from pytest_convergence.model.trials import BUILT_IN_FLAGS
from pytest_convergence.readers.parsing.cells import column_key, is_blank, is_number
from pytest_convergence.readers.parsing.files import Place, where
from pytest_convergence.readers.source import Source
from pytest_convergence.readers.tables import advice, failures, layouts
from pytest_convergence.readers.tables.columns import MARK, Batch, Column, option, title_key
from pytest_convergence.readers.tables.repeats import number_repeats
from pytest_convergence.text import counted, encodable, listed, quoted, suggestion

# Beside a score, one of these would pass for a metric that gates nothing, and hide every miss.
_PASS_MARKS = {"pass", "success", "correct", "iscorrect", "resolved", "isresolved", "solved"}
_DESCRIBING = ("model", "judge", "slice", "cluster", "task_type")


class TidyReader:
    """Adds a file's rows to its source, under our names for the columns.

    `header` is the line of a table's header. JSON has none, and its keys keep their spelling.
    """

    def __init__(
        self,
        source: Source,
        batches: Callable[[], Iterator[Batch]],
        decimal: str | None,
        header: int | None = None,
    ) -> None:
        self.source, self._batches, self._decimal, self._header = source, batches, decimal, header
        settings, chosen = source.settings, source.choices.columns
        self._required = {*settings.metrics, *chosen, settings.primary or "passed"}
        names = (*self._required, *BUILT_IN_FLAGS, *FIELDS, "winner")
        ours = {title_key(name): name for name in names}
        # A column that bears our name for a field gives way to the one chosen for it.
        self._fields = ours | {title_key(field): "" for field in chosen}
        self._fields |= {title_key(title): ours[title_key(f)] for f, title in chosen.items()}
        self._columns: dict[str, Column] = {}
        self._split: Callable[[Batch], Iterable[Batch]] = lambda batch: [batch]
        self._failures: dict[str, str] = {}  # the columns that tell of failures, and their names
        self._failed: Counter[str] = Counter()  # rows, by such a column
        self._repeat_id: str | None = None
        self._votes = False

    def read(self) -> None:
        batches = self._batches()
        if (first := next(batches, None)) is None:
            return
        self._settle_layout(first)
        keys = array("q")  # hashes, taken while the trials are in the cache: smaller than a set
        for batch in chain([first], batches):
            for part in self._split(batch):
                self._add(part)
                added = self.source.trials[-len(part.places) :]
                keys.extend(map(hash, map(attrgetter("task", "arm", "seed"), added)))
        self.source.distinct = bool(np.diff(np.sort(keys)).all())
        seeded = any(column.field == "seed" for column in self._columns.values())
        ids = [] if seeded or self.source.distinct else self._repeats()
        self._account_for_columns(ids)

    def _field(self, title: str) -> str:
        own_name = column_key(title) if self._header else encodable(title)
        return self._fields.get(title_key(title), own_name)

    def _settle_layout(self, first: Batch) -> None:
        source = self.source
        here = where(source.path, self._header or first.places[0])
        for title in source.choices.columns.values():
            if title_key(title) not in map(title_key, first.cells):
                hint = suggestion(title, dict(advice.flat(first)))
                raise InputError(f"{here}: there is no column {quoted(title)}. {hint}")
        titles = {self._field(title): title for title in first.cells}
        if "task" not in titles:
            raise InputError(f"{here}: there is no column `task`. {advice.for_task(first)}")
        if "seed" in source.choices.columns:
            cells = first.cells[titles["seed"]]
            if not all(is_blank(cell) or is_number(str(cell)) for cell in cells):
                self._repeat_id = titles["seed"]
                self._fields[title_key(self._repeat_id)] = ""

        judged = bool(titles.keys() & {"passed", "outcome"}) or (
            bool(titles.keys() & {"score", "scores", source.settings.primary})
            and not any(title_key(f) in _PASS_MARKS for f in titles.keys() - self._required)
        )
        if judged or ("arm" not in titles and self._take_other_layout(first, titles, here)):
            return
        taken = [title for field, title in titles.items() if field in FIELDS - {"score"}]
        hint = advice.for_marks(first, taken, has_arms="arm" in titles)
        raise InputError(f"{here}: there is no column `passed`. {hint}")

    def _take_other_layout(self, first: Batch, titles: dict[str, str], here: str) -> bool:
        source, by_key = self.source, {title_key(title): title for title in first.cells}
        arms = layouts.usual_arms(source, list(first.cells))
        if any(title_key(arm) in by_key for arm in arms) and "winner" not in titles:
            for arm in (arm for arm in arms if title_key(arm) not in by_key):
                hint = suggestion(arm, first.cells)
                raise InputError(f"{here}: there is no column {quoted(arm)}. {hint}")
            self._fields |= {title_key(arm): MARK for arm in arms}
            columns = {by_key[title_key(arm)]: arm for arm in arms}
            self._split = lambda batch: layouts.by_arm_columns(batch, columns)
            source.scoring = "alone"
        elif title := titles.get("winner"):
            seen = layouts.contenders(first, title)
            if len(arms := layouts.usual_arms(source, seen)) != 2:
                raise InputError(
                    f"{here}: {quoted(title)} gives winners. Name the two arms with --arms, the "
                    f"control first: {listed(seen, 40)}."
                )
            self._fields[title_key(title)], self._votes = "preference", True
            self._split = lambda batch: layouts.by_winner(source, batch, title, arms)
        else:
            return False
        source.order = tuple(arms)
        return True

    def _column(self, title: str, cells: Sequence[Any]) -> Column:
        if title not in self._columns:
            field, settings = self._field(title), self.source.settings
            name = field and (layouts.own_error(title, self.source.order) or field)
            is_own = field not in (*FIELDS, MARK, *settings.metrics, settings.primary)
            if is_own and failures.tells_failures(name) and not failures.is_measurement(cells):
                self._failures[title], field = name, ""
            for other in self._columns.values() if field not in ("", MARK) else ():
                if other.field == field:
                    raise InputError(
                        f"{self.source.path}: {quoted(other.title)} and {quoted(title)} both give "
                        f"{quoted(field)}. Keep one spelling."
                    )
            required = field in self._required
            self._columns[title] = Column(title, field, self._decimal, required=required)
        return self._columns[title]

    def _add(self, batch: Batch) -> None:
        source, places = self.source, batch.places
        values: dict[str, list[Any]] = {"arm": [source.arm] * len(places)}
        for title, cells in batch.cells.items():
            if (column := self._column(title, cells)).field:
                values[column.field] = self._converted(column, cells, places)
        for field in ("task", "arm"):
            if not all(values[field]):
                place = places[list(map(bool, values[field])).index(False)]
                raise InputError(
                    f"{where(source.path, place)}: `{field}` has no value. Fill it in, or remove "
                    "the row if it is no trial."
                )
        if str in set(map(type, values.get("passed", ()))):
            values["passed"] = _without_outcomes(values["passed"], values)
        if MARK in values:
            self._take_marks(_without_outcomes(values.pop(MARK), values), values)
        for title, name in self._failures.items():
            if title in batch.cells:
                self._failed[title] += failures.mark_failures(name, batch.cells[title], values)
        with suppress(InputError):
            source.trials += trials_from_columns(values, primary=source.settings.primary)
            source.add_places(places)
            return
        # One by one, to find the row that is wrong.
        rows = (dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True))
        source.add(zip(places, rows, strict=True))

    def _take_marks(self, marks: list[Any], values: dict[str, list[Any]]) -> None:
        primary = self.source.settings.primary
        if primary in self.source.settings.metrics and primary not in ("passed", "score"):
            values[primary], self.source.scoring = marks, None
        else:
            values["score"] = [float(mark) if type(mark) is bool else mark for mark in marks]

    def _converted(
        self, column: Column, cells: Sequence[Any], places: Sequence[Place]
    ) -> list[Any]:
        try:
            return column.read(cells)
        except InputError as error:
            if len(cells) == 1:
                here = where(self.source.path, places[0])
                raise InputError(f"{here}: {quoted(column.title)}: {error}.") from None
            for cell, place in zip(cells, places, strict=True):
                self._converted(column, [cell], [place])
            raise

    def _repeats(self) -> list[str]:
        texts: dict[str, list[str]] = defaultdict(list)
        count = 0
        for batch in chain.from_iterable(map(self._split, self._batches())):
            for title, cells in batch.cells.items():
                if (field := self._columns[title].field) not in ("task", "arm"):
                    column = texts[MARK if field == MARK else title]
                    column += [""] * (count - len(column)) + list(map(str, cells))
            count += len(batch.places)
        conditions = [
            title
            for title, column in self._columns.items()
            if column.field in _DESCRIBING or column.field not in (*FIELDS, "", MARK)
        ]
        return number_repeats(
            self.source, texts, conditions=conditions, chosen=self._repeat_id, votes=self._votes
        )

    def _account_for_columns(self, ids: list[str]) -> None:
        """Say what became of each column that is not read as it stands."""
        notes, trials, unread = self.source.notes, self.source.trials, []
        for title, count in self._failed.items():
            if count:
                notes.append(
                    f"{counted(count, 'row')} failed to run, as {quoted(title)} says. If it only "
                    f"explains wrong answers, give {option('message', title)}."
                )
            elif title_key(title) in failures.STATUS_TITLES:
                unread.append(title)
        chosen = {title.partition(".")[0] for title in self.source.choices.columns.values()}
        for title, column in self._columns.items():
            if column.texts and column.numbers >= column.texts and column.first_text:
                notes.append(
                    f"The column {quoted(title)} is left out, since not all of it is "
                    f"numbers: it holds {quoted(column.first_text, 40)}."
                )
            elif title not in (*ids, *chosen, *self._failures) and (
                column.texts
                or not column.field
                or (
                    column.field in OPTIONAL_FIELDS
                    and not any(getattr(t, column.field) for t in trials)
                )
            ):
                unread.append(title)
        if unread:
            notes.append(f"Columns that are left out: {listed(unread, 20)}.")
        columns = self._columns.values()
        dropped = {c.field for c in columns if c.numbers and (c.texts or c.title in ids)}
        for trial in trials if dropped else ():
            kept = {name: v for name, v in (trial.metrics or {}).items() if name not in dropped}
            trial.metrics = kept or None


def _without_outcomes(marks: list[Any], values: dict[str, list[Any]]) -> list[Any]:
    """`error` or `skipped` among the marks says how the trial ended, so it moves to `outcome`."""
    stated = values.get("outcome") or [None] * len(marks)
    values["outcome"] = [m if type(m) is str else o for m, o in zip(marks, stated, strict=True)]
    return [None if type(mark) is str else mark for mark in marks]
