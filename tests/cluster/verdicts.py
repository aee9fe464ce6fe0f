"""What tests ask of a reply from the API server."""

from tests.cluster.harness import wait_for


def refusal(reply):
    """The reason that Tierguard gave. Fails if it was not Tierguard that refused."""
    __tracebackhide__ = True
    hook, _, reason = reply.message.partition('tierguard.dev" denied the request: ')
    assert 400 <= reply.status < 500 and hook.startswith("admission webhook"), reply
    return reason


def lacks_room(reply):
    return reply.status == 403 and refusal(reply).startswith("exceeded quota: ")


def admitted(replies):
    """How many were admitted. Fails if any other was not refused for lack of room."""
    replies = list(replies)
    assert [reply for reply in replies if not reply.ok and not lacks_room(reply)] == []
    return sum(reply.ok for reply in replies)


def warning(api, obj, text):
    """Waits until applying `obj` would be allowed with a warning that holds `text`."""

    def found():
        reply = api.apply(obj, dry_run=True)
        assert reply.ok and any(text in each for each in reply.warnings), reply
        return "\n".join(reply.warnings)

    return wait_for(found)
