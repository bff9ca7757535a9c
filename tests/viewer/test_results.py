"""The viewer's results equal those of the model's own methods."""

import numpy as np

import ustnet_jax as ust
from ustnet_jax.data.generated import COLLECTIONS
from ustnet_jax.editing.corrections_file import encode_corrections
from ustnet_jax.viewer.catalogue import AUTO_ORIENTATION, CatalogEntry
from ustnet_jax.viewer.results import MAX_CANDIDATES, ResultCache, ResultRequest
from ustnet_jax.viewer.state import Query, ViewerState
from ustnet_jax.viewer.transfers import LoadedShape


def test_candidates_and_corrected_edit_match_model_methods():
    model = ust.load("demo")
    chair = COLLECTIONS["chairs"].make(100_000, "armless")
    results = ResultCache(model)
    request = ResultRequest(
        Query(CatalogEntry("chair.obj", lambda: LoadedShape(chair), AUTO_ORIENTATION), "armchair")
    )
    expected_donors = [edit.donor for edit in model.candidates(chair, "armchair", count=MAX_CANDIDATES)]
    assert [edit.donor for edit in results.get_candidates(request)] == expected_donors

    corrections = ust.Corrections(donor=expected_donors[1], thickness=1.5)
    result = results.get_result(request._replace(corrections=corrections))
    expected = model.edit(chair, "armchair", corrections=corrections)
    np.testing.assert_allclose(result.edit.shape.vertices, expected.shape.vertices, atol=1e-6)


def test_saved_corrections_replay_viewer_result_exactly(tmp_path):
    model = ust.load("demo")
    chair = COLLECTIONS["chairs"].make(100_000, "armchair")
    entry = CatalogEntry("kit/chair.obj", lambda: LoadedShape(chair), AUTO_ORIENTATION)
    query = Query(entry, "armless")
    results = ResultCache(model)
    state = ViewerState([entry], AUTO_ORIENTATION)
    uncorrected_edit = results.get_result(ResultRequest(query)).edit
    mark = ust.Mark(tuple(uncorrected_edit.removed.vertices[0].tolist()))
    state.update_corrections(query, keep=(mark,), cut=uncorrected_edit.cut)
    expected = results.get_result(ResultRequest(query, corrections=state.get_corrections(query))).edit

    (tmp_path / "saved.json").write_bytes(encode_corrections(results.list_saved_corrections(state)))
    (saved_corrections,) = ust.read_corrections(tmp_path / "saved.json")
    actual = model.edit(chair, saved_corrections.to, corrections=saved_corrections.corrections)
    assert saved_corrections.file == "chair.obj"
    assert len(actual.shape.faces) > len(uncorrected_edit.shape.faces)
    np.testing.assert_array_equal(actual.shape.vertices, expected.shape.vertices)
