"""What the status page shows. It names rules and totals, and never a pod."""

import asyncio
from collections import Counter, deque
from datetime import UTC, datetime
from typing import Any, Final

from webhook.cluster.replica import Replica
from webhook.decisions import changes
from webhook.edge.exposition import watch_ages
from webhook.edge.tls import Certificate

RECENT_MINUTES: Final = 15
# A watch is answered at least once a minute, since it is opened again that often.
STALE_WATCH: Final = 120
EXPIRY_NOTICE_DAYS: Final = 14


class Page:
    def __init__(self, replica: Replica, certificate: Certificate) -> None:
        self._replica, self._certificate = replica, certificate
        self._past = deque([Counter[tuple[str, str, str]]()], RECENT_MINUTES)

    async def keep_history(self) -> None:
        metrics = self._replica.metrics
        while True:
            await asyncio.sleep(60)
            metrics.forget_rules_but(self._replica.view.rules)
            for counts in self._past:
                for key in counts.keys() - metrics.findings.keys():
                    del counts[key]
            self._past.append(metrics.findings.copy())

    def facts(self) -> dict[str, Any]:
        """The template's variables. Call it on the event loop."""
        replica, view = self._replica, self._replica.view
        return {
            "identity": replica.identity,
            "max_mode": replica.settings.max_mode,
            "health": self._health(),
            "policies": [(each.name, each.mode) for each in view.policies],
            "faults": [
                (source, fault)
                for source, rule in sorted(view.rules.items())
                for fault in (*rule.problems, *changes.missing_classes(rule))
            ],
            "findings": (replica.metrics.findings - self._past[0]).most_common(),
            "minutes": RECENT_MINUTES,
        }

    def _health(self) -> list[tuple[str, str, bool]]:
        """Each part's name, its state, and whether that is well."""
        replica, certificate = self._replica, self._certificate
        role = "leader" if replica.leadership.leading else "follower"
        live = len(replica.membership.live)
        stale = ", ".join(kind for kind, age in watch_ages(replica).items() if age > STALE_WATCH)
        lasts = (certificate.expiry - datetime.now(UTC)).days >= EXPIRY_NOTICE_DAYS
        expiry = f"expires {certificate.expiry:%Y-%m-%d}"
        if certificate.problem:
            expiry += f"; cannot renew: {certificate.problem}"
        dropped = replica.audit.dropped
        return [
            ("This replica", f"ready, {role}" if replica.ready else "not ready", replica.ready),
            ("Replicas", f"{live} live", live > 1),
            ("Watches", f"silent: {stale}" if stale else "current", not stale),
            ("Certificate", expiry, lasts and not certificate.problem),
            ("Audit log", f"{dropped} records dropped", not dropped),
        ]
