import pytest

from ustnet_jax.data.dataset import load_dataset


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "download").mkdir()
    return tmp_path / "download"


@pytest.fixture
def convert(directory, tmp_path):
    """Run a converter on `directory` and load what it wrote."""

    def run_script(script, *arguments):
        script.main([str(directory), *map(str, arguments), "--points=200", f"--out={tmp_path / 'out.npz'}"])
        return load_dataset(tmp_path / "out.npz")

    return run_script


@pytest.fixture
def convert_expecting_error(convert, capsys):
    """Run a converter that must fail, and return its one line."""

    def run_script(script, *arguments):
        with pytest.raises(SystemExit) as exit_info:
            convert(script, *arguments)
        assert exit_info.value.code == 1
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return run_script
