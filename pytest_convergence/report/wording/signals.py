"""Why a sign of collapse fails the run, or is only a warning."""

from __future__ import annotations

from pytest_convergence.model.result import Signal
from pytest_convergence.report.wording.phrases import Phrases, Wording, joined, sentence_case
from pytest_convergence.text import number, quoted

_TITLES = {
    "score_variance": "The scores hardly differ from task to task",
    "output_size_cv": "The outputs are all about one size",
    "search_utilization": "Too little search",
    "content_similarity": "Different tasks get much the same answer",
}
_CAUSES = {
    "worse": "{}, markedly more so than before the change.",
    "crossed": "{}, which was not so before the change.",
    "drift": "{}, more so with this change and each promotion before it.",
    "total": "{}. So complete a collapse fails, whatever the control does.",
    "named": "{}. The settings name this signal, so it fails whenever it fires.",
    "fired": "{}.",
}
_READ_THEM = (
    "Read the alike outputs under Signals in report.html, and look for a template or a canned "
    "answer."
)
_WARNINGS = {
    "in_both": "the control fired too, and this change did not make it markedly worse",
    "slight": "this change is not shown to have made it markedly worse",
    "may_be_normal": "it may be normal",
}


def signal_wording(it: Phrases) -> Wording:
    found, name = it.found, it.found.subject
    signal = it.result.signals[found.arm][name]
    if found.detail == "ok":
        return Wording(_figures(signal) or "It did not fire.")
    if found.detail == "unknown":
        why = f"The settings name the signal {it.subject}, but it is unknown."
        return Wording(why, "A required signal is unknown", signal.diagnosis)

    title = _TITLES.get(name) or f"The signal {it.subject} fired"
    # A built-in diagnosis says what is wrong, and after a colon gives the figure.
    what, _, figure = (
        signal.diagnosis.partition(": ") if name in _TITLES else (signal.diagnosis, "", "")
    )
    what = what.removesuffix(".") or title
    technical = [sentence_case(figure), _figures(signal)]
    if found.control is not None:
        technical.append(f"The control is at {_rounded(found.control)}.")
    if found.detail == "drift":
        technical.append(f"It began at {_rounded(it.run.first_signals[name])}.")
    if found.detail not in ("worse", "crossed"):
        technical.append(f"If that is intended, set {quoted(f'signals: {{{name}: false}}')}.")
        if name == "score_variance" and signal.value:
            technical.append("If the judge's scale is narrower, such as 1 to 5, set `score_range`.")
    if not found.fails:
        why, step = f"A warning only, since {_WARNINGS[found.detail]}. {what}.", ""
    else:
        why = _CAUSES[found.detail].format(what)
        step = _READ_THEM if signal.examples else next(iter(signal.interventions), "")
    return Wording(why, title, step, joined(*technical))


def _figures(signal: Signal) -> str:
    if signal.value is None or signal.threshold is None:
        return ""
    value, limit = _rounded(signal.value), f"{signal.fires} {number(signal.threshold)}"
    if signal.status == "ok":
        return f"It is {value}, and would fire {limit}."
    stated = f" {value}" in signal.diagnosis
    return f"It fires {limit}." if stated else f"Its value is {value}; that fires {limit}."


def _rounded(value: float) -> str:
    return number(round(value, 4))
