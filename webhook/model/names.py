"""Names and numbers that are part of the public interface, or fixed by Kubernetes."""

from typing import Final

GROUP: Final = "tierguard.dev"
API_VERSION: Final = f"{GROUP}/v1alpha1"
NAMESPACE: Final = "tierguard-system"
EXEMPT_NAMESPACES: Final = ("kube-system", NAMESPACE, "cert-manager")
SCHEDULER_USERS: Final = ("system:kube-scheduler",)
DEFAULT_SCHEDULER: Final = "default-scheduler"

POLICY_ANNOTATION: Final = f"{GROUP}/preemption-policy"
NON_PREEMPTIBLE_LABEL: Final = f"{GROUP}/non-preemptible"
STEERING_LABEL: Final = f"{GROUP}/steering"
QUEUE_LABEL: Final = f"{GROUP}/queue"
QUEUE_GATE: Final = f"{GROUP}/queue"
FLAVOR_LABEL: Final = f"{GROUP}/flavor"

HIGHEST_USER_PRIORITY: Final = 1_000_000_000
SYSTEM_CRITICAL: Final = 2_000_000_000
SYSTEM_CLASSES: Final = {
    "system-cluster-critical": SYSTEM_CRITICAL,
    "system-node-critical": SYSTEM_CRITICAL + 1000,
}

PREEMPT_LOWER: Final = "PreemptLowerPriority"
NEVER: Final = "Never"
# Each preemption policy, and what the API server stores for it.
STORED_POLICY: Final = {
    PREEMPT_LOWER: PREEMPT_LOWER,
    NEVER: NEVER,
    "NonPreemptible": PREEMPT_LOWER,
    "NonPreemptiblePreemptNever": NEVER,
}
