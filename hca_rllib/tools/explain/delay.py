"""The delay that a reward model found, in words and as JSON."""

from typing import Any

from hca_rllib.redistribution import Schedule
from hca_rllib.redistribution.schedule import ANY_PAYMENT


def payday(schedule: Schedule) -> str:
    if schedule.period == ANY_PAYMENT:
        return "with the next reward"
    return f"every {schedule.period} steps" if schedule.period else "at the episode's end"


def describe_delay(schedule: Schedule) -> str:
    parts = []
    if schedule.bands:
        early, median, late = _quantiles(schedule)
        spread = f" (a tenth within {early}, nine tenths within {late})" if early < late else ""
        parts.append(
            (1 - schedule.payday_share, f"{median} step{'s' * (median != 1)} later{spread}")
        )
    if schedule.payday_share:
        parts.append((schedule.payday_share, payday(schedule)))
    if len(parts) == 1:
        return f"Late rewards are paid {parts[0][1]}."
    return (
        f"Of late rewards, {' and '.join(f'{share:.0%} are paid {when}' for share, when in parts)}."
    )


def delay_json(schedule: Schedule | None) -> dict[str, Any] | None:
    if schedule is None:
        return None
    return {
        "lag_quantiles": _quantiles(schedule) if schedule.bands else None,
        "lag_shares": schedule.lag_shares().tolist(),
        "payday_share": schedule.payday_share,
        "payday": payday(schedule),
    }


def _quantiles(schedule: Schedule) -> list[int]:
    running = schedule.lag_shares().cumsum(0)
    return [int((running < level * running[-1]).sum()) for level in (0.1, 0.5, 0.9)]
