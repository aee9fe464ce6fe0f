"""Limits, and the running totals that are held against them."""

from hashlib import blake2b

from msgspec import Struct


class Limit(Struct, eq=False):
    """One key of a tier's or a ResourceQuota's `hard`."""

    # Names the limit alike on every replica, and through edits of its object.
    identity: str
    # As it was written, and in its canonical form.
    label: str
    key: str
    hard: int
    enforced: bool
    # By namespace; a limit on the whole cluster has one, under "".
    accounts: dict[str, "Account"] = {}

    def account(self, namespace: str) -> "Account":
        account = self.accounts.get(namespace)
        if account is None:
            digest = blake2b(f"{self.identity}/{namespace}".encode(), digest_size=8).hexdigest()
            account = self.accounts[namespace] = Account(digest, self)
        return account


class Account(Struct, eq=False):
    id: str
    limit: Limit
    # Used by the pods that the watch has shown.
    seen: int = 0
    # Admitted by this replica, and not yet shown by the watch.
    reserved: int = 0
    # Granted to this replica, and not yet reserved.
    unspent: int = 0


# An account, the amount that a pod adds to it, and whether the pod may be refused for that.
Charge = tuple[Account, int, bool]
