"""Logs and test reports in, findings out. Nothing here touches the network, a file or a database."""

from greenlane.analysis.engine import Baseline, Rule, analyse_failure, analyse_log, baseline_of
from greenlane.analysis.finding import CATEGORIES, Finding
from greenlane.analysis.junit import Report, ReportCase, UnreadableReport, read_junit
from greenlane.analysis.traits import Case, shared_traits

__all__ = [
    "CATEGORIES",
    "Baseline",
    "Case",
    "Finding",
    "Report",
    "ReportCase",
    "Rule",
    "UnreadableReport",
    "analyse_failure",
    "analyse_log",
    "baseline_of",
    "read_junit",
    "shared_traits",
]
