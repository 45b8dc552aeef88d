"""The states of a job.

    waiting -> queued -> running -> judging -> passed | failed | error | aborted | skipped

`waiting` is for the jobs that it needs, `queued` for a worker, and `judging` for an experiment on the base commit.
`failed` means that the code is wrong, and `error` that we could not find out. `skipped` means that a job it needs
did not pass.
"""

ACTIVE = ("waiting", "queued", "running", "judging")
BROKEN = ("failed", "error")
UNFINISHED = ("aborted", "skipped")
