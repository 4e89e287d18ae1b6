"""The queries behind the dashboard's pages, /metrics and the exports. docs/testbed.md defines each figure.

No query's cost grows with the number of samples. A list that can be long also comes as a *page*: its `rows` from an
`offset`, and their `total`. `stalled` says that the collector is storing nothing, so that silence is nobody's fault.
"""

from bofl.testbed.views.boards import board, board_messages, board_trainings, fleet, fleet_page
from bofl.testbed.views.metrics import metric_rows
from bofl.testbed.views.nodes import job_round
from bofl.testbed.views.one_job import job, job_boards
from bofl.testbed.views.summaries import jobs, jobs_page

__all__ = [
    "board",
    "board_messages",
    "board_trainings",
    "fleet",
    "fleet_page",
    "job",
    "job_boards",
    "job_round",
    "jobs",
    "jobs_page",
    "metric_rows",
]
