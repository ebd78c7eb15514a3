import pytest

from tests.cluster.simulated import open_clusters_for_hosts


@pytest.fixture(autouse=True, params=["host", "postgres"])
def where(request, monkeypatch):
    """Each object's tests run on one host, and again on three nodes and a real PostgreSQL."""
    if request.param != "host":
        open_clusters_for_hosts(request, monkeypatch, request.param)
    return request.param
