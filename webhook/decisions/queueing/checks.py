"""What a queue's admission checks have answered about a pod."""

from msgspec import Struct

from webhook.decisions.queueing.queues import Queue
from webhook.model.objects import Condition
from webhook.model.queues import CHECK_PREFIX, PREEMPTION_REQUIRED, REJECTED, RETRY
from webhook.model.shapes import KnownPod


class Answers(Struct, frozen=True, gc=False):
    # The checks that have not passed.
    pending: tuple[str, ...] = ()
    # The gravest answer that gives the quota back.
    objection: Condition | None = None
    allow_preemption: bool = True


def answers(queue: Queue, pod: KnownPod | None) -> Answers:
    """Without a pod: the answers before any is given."""
    pending, objection, delayed, asked = [], None, False, False
    for check in queue.spec.admission_checks:
        answer = (pod and pod.condition(CHECK_PREFIX + check.name)) or Condition()
        if answer.status == "True":
            continue
        pending.append(check.name)
        delayed |= check.delays_preemption
        asked |= (answer.status, answer.reason) == ("Unknown", PREEMPTION_REQUIRED)
        graver = answer.reason == REJECTED or (answer.reason == RETRY and objection is None)
        if answer.status == "False" and graver:
            objection = answer
    return Answers(tuple(pending), objection, asked or not delayed)
