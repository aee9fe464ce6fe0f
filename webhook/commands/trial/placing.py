"""Creates a number of like pods in a trial's cluster, for as long as they are admitted."""

from msgspec import Struct
from msgspec.structs import replace

from webhook.commands.trial.results import Result
from webhook.commands.trial.setting import Setting
from webhook.decisions import admission, room
from webhook.model.accounts import Charge
from webhook.model.objects import ENFORCE
from webhook.model.pods import Pod
from webhook.model.quantities import format_amounts
from webhook.model.requests import Caller, Finding
from webhook.model.shapes import Shape


class Judgement(Struct, gc=False):
    findings: list[Finding]
    shape: Shape
    charges: list[Charge]

    @property
    def refused(self) -> bool:
        return any(each.mode == ENFORCE for each in self.findings)

    def fitting(self, wanted: int) -> int:
        """How many such pods the enforced limits have room for."""
        for account, amount, refusable in self.charges:
            if refusable and account.limit.enforced:
                wanted = min(wanted, max(0, account.limit.hard - account.seen) // amount)
        return wanted


def resolve(setting: Setting, pod: Pod, caller: Caller, result: Result) -> Pod | None:
    """The pod after all mutation, or None if it is refused on the way."""
    view = setting.view
    stock = setting.plugins.mutate(pod)
    if isinstance(stock, Finding):
        result.add([stock])
        return None
    pod, verdict = admission.mutate(view, view.namespace(result.namespace), caller, stock)
    result.warnings += verdict.warnings
    result.add(verdict.findings)
    spec = pod.spec
    found = view.classes.get(spec.priority_class_name)
    result.priority_class_name, result.priority = spec.priority_class_name, spec.priority
    result.preemption_policy = found.policy if found else spec.preemption_policy
    return pod if verdict.allowed else None


def judge(setting: Setting, pod: Pod, caller: Caller) -> Judgement:
    """The verdict on one more such pod. Each stage is reached only past those before it."""
    view, namespace = setting.view, pod.metadata.namespace
    ours = admission.assess(view, view.namespace(namespace), caller, pod)
    books, shape = setting.plugins.quotas(namespace), ours.shape
    charges = books.charges(shape)
    findings = setting.plugins.validate(pod) or ours.verdict.findings
    judgement = Judgement(findings, shape, ours.charges + charges)
    if books.scoped and not judgement.refused:
        stock = room.unspecified_for_scoped(books, pod.spec, shape)
        stock = stock or room.exceeded(view, books, shape, room.excesses(charges))
        # Ours are the same findings, in a mode that refuses nothing.
        sources = {each.source for each in stock}
        findings[:] = [each for each in findings if each.source not in sources] + stock
    return judgement


def place(setting: Setting, pod: Pod, caller: Caller, running: list[Shape], result: Result) -> None:
    """`running` are the pods that these replace. Those that are alike keep their room."""
    namespace, wanted = result.namespace, result.pods or 0
    first = judge(setting, pod, caller)
    shape = first.shape
    result.usage = format_amounts({k: v for k, v in shape.usage.items() if not k.endswith("pods")})
    if running or not wanted:
        first.findings = [each for each in first.findings if each.requested is None]
    if not wanted:
        result.warnings += [f"its pods would be refused: {each.message}" for each in first.findings]
    else:
        result.add(first.findings)
    if first.refused and wanted:
        return
    # A running pod has been freed of its gates and given a flavor's nodes.
    alike = [each for each in running if _alike(each, shape)][:wanted]
    for each in running:
        setting.count(namespace, each, -1)
    for each in alike:
        setting.count(namespace, each, 1)
    added = first.fitting(wanted - len(alike))
    result.admitted = len(alike) + added
    setting.count(namespace, shape, added)
    if result.admitted < wanted:
        result.add(judge(setting, pod, caller).findings)
    elif added > 1 or (added and running):
        # A limit on trial is first passed by the last pod, if at all.
        setting.count(namespace, shape, -1)
        result.add(judge(setting, pod, caller).findings)
        setting.count(namespace, shape, 1)


def _alike(running: Shape, new: Shape) -> bool:
    return running == new or (
        new.gated and replace(running, gated=True, placement=new.placement) == new
    )
