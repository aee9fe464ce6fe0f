"""What the operator chose on the command line, as far as decisions depend on it."""

from msgspec import Struct

from webhook.model import names
from webhook.model.objects import ENFORCE, MODES


class Settings(Struct, frozen=True):
    namespace: str = names.NAMESPACE
    exempt_namespaces: tuple[str, ...] = names.EXEMPT_NAMESPACES
    scheduler_users: tuple[str, ...] = names.SCHEDULER_USERS
    resource_quota_mode: str = ENFORCE
    max_mode: str = ENFORCE
    reclaim_deadline: float = 300

    @property
    def own_user(self) -> str:
        return f"system:serviceaccount:{self.namespace}:tierguard"

    def exempts(self, namespace: str) -> bool:
        return namespace == self.namespace or namespace in self.exempt_namespaces

    def capped(self, mode: str) -> str:
        return min(mode, self.max_mode, key=MODES.index)
