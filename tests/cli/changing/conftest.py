import pytest

from actorhost.store.files.disk import Disk


@pytest.fixture(autouse=True)
def no_syncs(monkeypatch):
    """No test here loses power."""
    monkeypatch.setattr(Disk, "flush", lambda self, descriptor: None)
    monkeypatch.setattr(Disk, "pragmas", Disk.pragmas.replace("NORMAL", "OFF"))


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"
