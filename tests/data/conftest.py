import pytest

from ncray.data.images.decoding import decode
from tests.support import layouts
from tests.support.own_tables import COLUMNS


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    for row in range(120):
        layouts.image(folder / f"{row}.png", colour=(row, 0, 0))
    return folder


@pytest.fixture
def table(tmp_path, images):
    """Writes a table whose columns repeat the given values, and gives its entry."""

    def write(count=60, name="table.csv", encoding="utf-8", label=("a", "b"), **columns):
        columns = {"group": ["x", "y"]} | columns
        rows = [
            [f"{row}.png", label[row % len(label)], *(own[row // 2 % len(own)] for own in columns.values())]
            for row in range(count)
        ]
        layouts.table(path := tmp_path / name, [["file", "label", *columns], *rows])
        if encoding != "utf-8":
            path.write_bytes(path.read_text().encode(encoding))
        return COLUMNS | {"path": str(path), "images": str(images)}

    return write


@pytest.fixture
def read(tmp_path):
    """Decodes files, given by name, and gives what was decoded and their grey levels."""

    def decoded(contents, bits=None, window=None, side=4):
        contents = contents if isinstance(contents, dict) else {"image": contents}
        for name, content in contents.items():
            (path := tmp_path / name).parent.mkdir(exist_ok=True)
            if not (path.exists() and path.read_bytes() == content):
                path.write_bytes(content)
        files = [tmp_path / name for name in contents]
        found = decode(files, side, tmp_path / "cache", "test", True, bits, window=window)
        return found, found.images(files)[:][..., 0].astype(int)

    return decoded
