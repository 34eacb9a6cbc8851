"""Receipts: empty files beside the sandboxes that say how each plan ended.

A store that is restored from a backup forgets what its plans did since. The receipts do not.
"""

from pathlib import Path

from legate.application.plans.markers import markers
from legate.application.settings import Settings
from legate.domain.change_plan.aggregate import OPEN, UNFINISHED, PlanStatus

# For each ending, the latest first: the statuses that come before it, and what it left.
_ENDINGS: dict[PlanStatus, tuple[tuple[PlanStatus, ...], str]] = {
    "rolled_back": ((*OPEN, *UNFINISHED, "applied"), "its changes are undone"),
    "applied": ((*OPEN, "applying", "rejected"), "its changes stay"),
    "rejected": (OPEN, "its sandbox is gone"),
}


def write(settings: Settings, plan_id: str, status: PlanStatus) -> None:
    """Leave a receipt, if the status is an ending."""
    if status in _ENDINGS:
        (file := _file(settings, plan_id, status)).parent.mkdir(exist_ok=True)
        file.touch()


def remove(settings: Settings, plan_id: str) -> None:
    for ending in _ENDINGS:
        _file(settings, plan_id, ending).unlink(missing_ok=True)


def lost_ending(settings: Settings, plan_id: str, status: PlanStatus) -> str | None:
    """Say how a plan ended, if that is later than the `status` that the log has for it."""
    ending = next((each for each in _ENDINGS if _file(settings, plan_id, each).exists()), None)
    if not ending or status not in _ENDINGS[ending][0]:
        return None
    said = (
        f"plan {plan_id} was already {ending.replace('_', ' ')}, and {_ENDINGS[ending][1]}, "
        "but the store has been restored to an earlier point"
    )
    if status in UNFINISHED:
        return f"{said}; `legate plan recover` ends the step"
    return f"{said}; `legate plan {'reject' if status in OPEN else 'delete'} {plan_id}` closes it"


def _file(settings: Settings, plan_id: str, ending: PlanStatus) -> Path:
    return markers(settings).with_name("receipts") / f"{plan_id}.{ending}"
