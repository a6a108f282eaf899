"""The one rule for when a derived file is used again."""

import pytest

from ncray.store import memo
from ncray.store.memo import Memo

CONTENT = b"two\nlines"


@pytest.fixture
def path(tmp_path):
    Memo(tmp_path / ".saved", "source", 1).write(CONTENT)
    return tmp_path / ".saved"


def test_a_memo_holds_only_for_its_sources_and_its_code(path, monkeypatch):
    assert Memo(path, "source", 1).read() == CONTENT
    assert Memo(path, "source", 2).read() is None
    monkeypatch.setattr(memo, "_CODE", b"another release")
    assert Memo(path, "source", 1).read() is None


def test_a_damaged_or_torn_memo_counts_as_missing(path):
    whole = path.read_bytes()
    for place in range(len(whole)):
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]):
            path.write_bytes(damaged)
            assert Memo(path, "source", 1).read() is None


@pytest.mark.parametrize("name", ["a folder", "nowhere/.saved"])
def test_a_memo_that_cannot_be_written_is_done_without(tmp_path, name):
    (tmp_path / "a folder").mkdir()
    Memo(tmp_path / name).write(CONTENT)
    assert Memo(tmp_path / name).read() is None


def test_a_memo_is_not_written_through_a_link(path):
    (link := path.with_name(".link")).symlink_to(path)
    Memo(link).write(b"other")
    assert Memo(link).read() == b"other"
    assert Memo(path, "source", 1).read() == CONTENT


def test_the_code_is_every_module_in_any_folder_and_the_libraries(tmp_path, monkeypatch):
    (module := tmp_path / "new" / "folder" / "module.py").parent.mkdir(parents=True)
    module.write_text("LIMIT = 1")
    first = memo.code_digest(tmp_path)
    module.with_name(".#module.py").symlink_to("an editor's lock")
    assert memo.code_digest(tmp_path) == first
    module.write_text("LIMIT = 2")
    assert (second := memo.code_digest(tmp_path)) != first
    monkeypatch.setattr("importlib.metadata.version", lambda _: "0")
    assert memo.code_digest(tmp_path) != second
