import pytest

from backslide import InputError
from backslide.cases.load import load_cases


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def read(tmp_path, write):
    """The cases of a file with this content."""

    def read(name, content, **options):
        write(name, content)
        dataset = load_cases(name, base=tmp_path, **options)
        return dataset.cases(range(len(dataset)))

    return read


@pytest.fixture
def refusal(read):
    """The message with which a file with this content is refused."""

    def refusal(name, content, **options):
        with pytest.raises(InputError) as caught:
            read(name, content, **options)
        return str(caught.value)

    return refusal
