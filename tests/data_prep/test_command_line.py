import subprocess
import sys

import pytest

from data_prep import logan, modelnet, shapenet, smal


@pytest.mark.parametrize("script", [logan, modelnet, shapenet, smal])
def test_script_prints_help_from_any_directory(script, tmp_path):
    result = subprocess.run(
        [sys.executable, script.__file__, "--help"], capture_output=True, text=True, cwd=tmp_path
    )
    assert result.returncode == 0
    assert "python data_prep/" in result.stdout


@pytest.mark.parametrize(
    ("script", "arguments", "layout"),
    [
        (logan, [], "_{train,test}/*.ply"),
        (modelnet, [], "chair/{train,test}"),
        (shapenet, ["chair", "table"], "model_normalized.obj, <synset>/<id>/model.obj"),
        (smal, [], "smal_CVPR2017.pkl and smal_CVPR2017_data.pkl"),
    ],
)
def test_unknown_layout_error_lists_supported_layouts(convert_expecting_error, script, arguments, layout):
    assert layout in convert_expecting_error(script, *arguments)


def test_missing_directory_is_reported(convert_expecting_error, directory):
    directory.rmdir()
    assert f"{directory}: no such directory" in convert_expecting_error(logan)


@pytest.mark.parametrize("option", ["--train=0", "--train=many", "--species=unicorn", "--poses=3"])
def test_invalid_option_is_reported(convert_expecting_error, option):
    assert option.partition("=")[0] in convert_expecting_error(smal, option)


def test_the_output_must_be_an_npz_file(directory, capsys):
    with pytest.raises(SystemExit):
        logan.main([str(directory), "--out", str(directory)])
    assert "ends in .npz" in capsys.readouterr().err
