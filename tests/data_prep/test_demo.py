"""The model that comes with the package, and the script that packs it."""

import numpy as np
import pytest

import ustnet_jax as ust
from data_prep.demo import pack_run
from ustnet_jax.api import DEMO
from ustnet_jax.data.generated import COLLECTIONS
from ustnet_jax.editing.edit import Corrections
from ustnet_jax.geometry.sampling import compute_face_areas

ARMLESS, ARMCHAIR = (COLLECTIONS["chairs"].make(100_000, domain) for domain in ("armless", "armchair"))


def list_files(directory):
    return [path for path in directory.rglob("*") if path.is_file()]


def test_demo_is_small_and_adds_and_removes_arms():
    assert sum(path.stat().st_size for path in list_files(DEMO)) < 5_000_000
    model = ust.load("demo")
    assert 20 < len(model.edit(ARMLESS, to="armchair").added.faces) < 3000
    armless_result = model.translate(ARMCHAIR, to="armless")
    assert compute_face_areas(armless_result).sum() == pytest.approx(
        compute_face_areas(ARMLESS).sum(), rel=0.02
    )


def test_armless_chair_classified_as_armchair_gets_arms():
    model = ust.load("demo")
    encoded_shape = model.encode_shape(ARMLESS)._replace(domain=model.domains.index("armchair"))
    (edit,) = model.editor.create_edits(
        encoded_shape, model.build_domain_target(encoded_shape, encoded_shape.domain), 1, Corrections()
    )
    assert len(edit.shape.faces) > len(ARMLESS.faces)


@pytest.mark.xdist_group("trained")
def test_packed_run_gives_same_output_and_contains_no_path(trained_run, tmp_path):
    pack_run(trained_run, tmp_path / "packed")
    results = [ust.load(run).translate(ARMLESS, to="armchair") for run in (trained_run, tmp_path / "packed")]
    np.testing.assert_array_equal(results[0].vertices, results[1].vertices)
    assert not any(str(tmp_path).encode() in path.read_bytes() for path in list_files(tmp_path))
    with pytest.raises(ust.UserError, match="exists already"):
        pack_run(trained_run, tmp_path / "packed")
