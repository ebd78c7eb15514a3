"""Both ways of looking up a file must agree, or every commit would be refused."""

import pytest

from actorhost.store.files.identity import identity, identity_and_size


@pytest.fixture(autouse=True, params=["as it is", "without statx", "statx is refused"])
def system(request, monkeypatch):
    if request.param != "as it is":
        statx = None if request.param == "without statx" else lambda *_: -1
        monkeypatch.setattr("actorhost.store.files.identity._statx", statx)


def test_a_file_is_told_from_one_that_has_taken_its_name(tmp_path):
    path, other = tmp_path / "café", tmp_path / "other"
    path.write_bytes(b"one"), other.write_bytes(b"other")
    first, second = identity(path), identity(other)
    assert identity_and_size(str(path)) == (first, 3)
    other.replace(path)
    assert identity_and_size(str(path)) == (second, 5)


def test_a_file_that_is_missing_is_an_error(tmp_path):
    with pytest.raises(FileNotFoundError):
        identity_and_size(str(tmp_path / "missing"))
