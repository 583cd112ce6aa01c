"""What is deployed for a suite, written once for `backslide serve` and for `prefect.yaml`."""

import re
from dataclasses import dataclass
from typing import Any

from backslide.options import Options

MODEL_CHANGED = "backslide.model.changed"
MODEL_RETIRED = "backslide.model.retired"
CRON = "0 3 * * *"
WATCH_EVERY_S = 3600
BUDGET_USD = 10.0
MAX_CALLS = 10_000

_HEADER = """\
# The nightly run and the provider watcher, for a team that has a Prefect server:
#
#   prefect work-pool create backslide --type process
#   prefect deploy --all
#   prefect worker start --pool backslide
#
# Keys and BACKSLIDE_NOTIFY_URL go in the worker's environment: Prefect stores parameters in clear.
# With no `pull` steps the worker runs the code in this folder. If you add some that clone it, set
# BACKSLIDE_STORE on the worker to a folder that lasts.
"""


@dataclass(frozen=True, slots=True)
class ScheduledSuite:
    """What unattended flows are told: names and paths only. `max_calls` caps the calls of unknown price."""

    suite: str
    store: str | None = None
    budget: float = BUDGET_USD
    max_calls: int = MAX_CALLS
    notify: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self.options()

    def options(self, **more: Any) -> Options:
        return Options.of(store=self.store, budget=self.budget, max_calls=self.max_calls, **more)


def slug(suite_name: str) -> str:
    """A suite's name without what Prefect refuses in a name, or reads as a pattern or a template."""
    return re.sub(r"[^\w.-]+", "-", suite_name)


def resource_id(suite_name: str) -> str:
    return f"backslide.suite.{slug(suite_name)}"


def deployments(job: ScheduledSuite, suite_name: str, cron: str = CRON) -> list[dict[str, Any]]:
    """The nightly and the watcher, as entries of `prefect.yaml`."""

    def entry(flow: str, schedule: dict[str, Any]) -> dict[str, Any]:
        parameters = {
            "suite": job.suite,
            "store": job.store,
            "budget": job.budget,
            "max_calls": job.max_calls,
        }
        return {
            "name": f"{slug(suite_name)}-{flow}",
            "entrypoint": f"backslide.flows.deployed.{flow}",
            "parameters": parameters | {"notify": list(job.notify)},
            "schedules": [schedule],
        }

    trigger = {
        "name": f"{slug(suite_name)}-model-changed",
        "type": "event",
        "expect": [MODEL_CHANGED],
        "match": {"prefect.resource.id": resource_id(suite_name)},
        "parameters": {"trigger": "model_changed", "change": "{{ event.payload.change | default('') }}"},
    }
    return [
        entry("nightly", {"cron": cron, "timezone": "UTC"}) | {"triggers": [trigger]},
        entry("watch", {"interval": WATCH_EVERY_S}),
    ]


def prefect_yaml(suite_path: str, suite_name: str) -> str:
    """The text of a `prefect.yaml`, with the suite's path as seen from that file."""
    import yaml

    entries = [
        entry | {"work_pool": {"name": "backslide", "job_variables": {"env": {"DO_NOT_TRACK": "1"}}}}
        for entry in deployments(ScheduledSuite(suite_path), suite_name)
    ]
    return _HEADER + yaml.safe_dump({"deployments": entries}, sort_keys=False, allow_unicode=True)
