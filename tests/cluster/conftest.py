import pytest

from tests.cluster.harness import BARE, FIXTURES, Cluster, cluster_fixture

# A whole control plane, the stand-in kubelet and one registered replica.
cluster = cluster_fixture("session")
# Only we decide: no in-tree Priority or ResourceQuota plugin, no scheduler, no controllers.
bare = cluster_fixture("session", **BARE)


@pytest.fixture(autouse=True)
def isolation(request):
    """Gives the test a namespace in each cluster that it uses, and removes all that it adds."""
    for name in sorted(FIXTURES.intersection(request.fixturenames)):
        if isinstance(used := request.getfixturevalue(name), Cluster):
            used.begin_test()
            request.addfinalizer(used.end_test)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Shows the replicas' logs with a failure."""
    report = yield
    if report.failed and report.when != "teardown":
        for name, used in item.funcargs.items():
            if isinstance(used, Cluster):
                for replica, log in used.logs().items():
                    report.sections.append((f"Log of {replica} in {name}", log[-20_000:]))
    return report
