"""The pipeline file: `document` reads its YAML, `written` checks its keys, `expand` makes jobs of them."""

from greenlane.core.pipeline.document import FILE_NAME, MAX_BYTES, PipelineError
from greenlane.core.pipeline.expand import load
from greenlane.core.pipeline.spec import JobSpec, Pipeline
from greenlane.core.pipeline.written import Blame, Gpus, Review, Rule, Schedule, Selector, json_schema

__all__ = [
    "FILE_NAME",
    "MAX_BYTES",
    "Blame",
    "Gpus",
    "JobSpec",
    "Pipeline",
    "PipelineError",
    "Review",
    "Rule",
    "Schedule",
    "Selector",
    "json_schema",
    "load",
]
