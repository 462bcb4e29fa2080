"""Prints the list of clauses, which is kept as docs/clauses.md."""

from chatkeep_conformance.reports.markdown import clause_list

print(clause_list(), end="")
