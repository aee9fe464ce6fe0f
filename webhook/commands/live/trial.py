"""A trial that starts from all that a cluster holds."""

from webhook.commands.live.session import Session, visit
from webhook.commands.trial.run import Trial
from webhook.commands.trial.setting import ORDER


def trial_in_cluster(kubeconfig: str | None, context: str | None, namespace: str | None) -> Trial:
    return visit(kubeconfig, context, namespace, _read)


async def _read(session: Session) -> Trial:
    trial = Trial(await session.empty_view(), session.namespace, offline=False)
    trial.notes = session.notes
    for kind in ORDER:
        async for stored in session.each(kind):
            trial.exists(stored)
    return trial
