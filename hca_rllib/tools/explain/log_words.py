"""A log's earnings for the terminal, and as JSON."""

import json

from hca_rllib.tools.explain.delay import delay_json, describe_delay
from hca_rllib.tools.explain.earnings import Earnings

_MOST_FEATURES = 5


def describe(earnings: Earnings) -> str:
    log, means = earnings.log, earnings.by_action
    episodes = int(log.ended.sum())
    lines = [
        f"{log.table.name}: {episodes:,} episode{'s' * (episodes != 1)}, {len(log.ended):,} steps.",
        *log.notes,
        describe_delay(earnings.schedule)
        if earnings.schedule
        else "Cannot tell that any reward comes late, so `earned` is mostly what is paid at once.",
    ]
    for column, part in means.groupby("column", sort=False):
        width = max(len(printable(name)) for name in (column, *part["action"]))
        lines += [
            "",
            f"{printable(column):{width}}       rows     paid then     earned  95% interval",
        ]
        lines += [
            f"{printable(row.action):{width}} {row.rows:10,} {row.paid:13.3g} {row.earned:10.3g}  "
            f"{row.low:.3g} to {row.high:.3g}"
            for row in part.itertuples()
        ]
    lines.append("")
    if len(earnings.features):
        changes = earnings.features.head(_MOST_FEATURES).items()
        listed = ", ".join(f"{printable(name)} (±{size:.2g})" for name, size in changes)
        lines.append(f"What a step earns changes most with: {listed}.")
    if not earnings.effect_found:
        lines.append("Cannot tell whether the choice of action matters. `hca diagnose` says why.")
    lines.append(
        "An action's mean includes the situations in which it was taken, and any reward that comes "
        "regardless. Anything that the log leaves out can bias the answer."
    )
    return "\n".join(lines)


def printable(name: object) -> str:
    """A user's text on one line, with nothing that a terminal would act on."""
    return "".join(letter if letter.isprintable() else " " for letter in str(name)[:60])


def to_json(earnings: Earnings) -> str:
    return json.dumps(
        {
            "log": earnings.log.table.name,
            "env_steps": len(earnings.earned),
            "episodes": int(earnings.log.ended.sum()),
            "notes": earnings.log.notes,
            "effect_found": earnings.effect_found,
            "delay": delay_json(earnings.schedule),
            "by_action": earnings.by_action.to_dict("records"),
            "features": earnings.features.to_dict(),
        }
    )
