"""A report as text: for a terminal, or as JSON, JUnit XML or Markdown."""

from chatkeep.plugins import unknown_name
from chatkeep_conformance.reports.machine import as_json, as_junit
from chatkeep_conformance.reports.markdown import as_markdown
from chatkeep_conformance.reports.terminal import as_plain_text
from chatkeep_conformance.results import Report

_FORMS = {"terminal": as_plain_text, "json": as_json, "junit": as_junit, "markdown": as_markdown}


def render(report: Report, form: str = "terminal") -> str:
    """The report as `terminal` text, `json`, `junit` or `markdown`."""
    if form not in _FORMS:
        raise unknown_name("report format", form, _FORMS)
    return _FORMS[form](report)
