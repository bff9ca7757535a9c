import itertools

import numpy as np
import pytest
import trimesh

from ustnet_jax.data.generated import COLLECTIONS, chairs
from ustnet_jax.data.generated.chair_families import ARMS, STYLES
from ustnet_jax.data.generated.fusion import fuse_named_part
from ustnet_jax.data.generated.primitives import build_prism
from ustnet_jax.errors import UserError
from ustnet_jax.formats.names import select_named_faces
from ustnet_jax.geometry.sampling import sample_points

ALL_DOMAINS = [(name, domain) for name, collection in COLLECTIONS.items() for domain in collection.domains]


def convert_to_trimesh(shape):
    return trimesh.Trimesh(shape.vertices, shape.faces, process=False)


def find_seeds(count, **expected):
    """Return the first `count` seeds whose `ChairDesign` has the `expected` attributes."""
    seeds = (seed for seed in range(2000) if expected.items() <= vars(chairs.choose_design(seed)[0]).items())
    found_seeds = list(itertools.islice(seeds, count))
    assert len(found_seeds) == count
    return found_seeds


def test_domains_are_in_alphabetical_order():
    for collection in COLLECTIONS.values():
        assert list(collection.domains) == sorted(collection.domains)


@pytest.mark.parametrize(("name", "domain"), ALL_DOMAINS)
def test_shape_is_determined_by_seed(name, domain):
    first, repeated_shape, other_shape = (COLLECTIONS[name].make(seed, domain) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first.vertices, repeated_shape.vertices)
    assert not np.array_equal(first.vertices, other_shape.vertices)


@pytest.mark.parametrize(("name", "domain"), ALL_DOMAINS)
def test_shapes_are_closed_and_face_outwards(name, domain):
    for seed in range(20):
        mesh = convert_to_trimesh(COLLECTIONS[name].make(seed, domain))
        assert mesh.is_volume, seed
        assert mesh.area_faces.min() > 0, seed


@pytest.mark.parametrize("arm_kind", sorted(ARMS))
def test_armchair_is_the_armless_chair_plus_named_intersecting_arms(arm_kind):
    for seed in find_seeds(3, arm_kind=arm_kind, is_fused=False):
        armchair = chairs.generate_chair(seed, "armchair")
        armless = chairs.generate_chair(seed, "armless")
        np.testing.assert_array_equal(armchair.vertices[: len(armless.vertices)], armless.vertices)
        np.testing.assert_array_equal(armchair.faces[: len(armless.faces)], armless.faces)
        is_arm = select_named_faces(armchair, "arms")
        np.testing.assert_array_equal(is_arm, np.arange(len(armchair.faces)) >= len(armless.faces))
        assert not select_named_faces(armless, "arms").any()
        arm, _ = np.split(armchair.vertices[len(armless.vertices) :], 2)
        assert arm[:, 0].min() > 0.05, seed
        assert convert_to_trimesh(armchair).is_volume, seed
        assert convert_to_trimesh(fuse_named_part(armchair, None, "arms")).body_count == 1, seed


@pytest.mark.parametrize("style", sorted(STYLES))
@pytest.mark.parametrize(("name", "domain"), [("chairs", "armchair"), ("bases", "swivel")])
def test_fused_chair_is_one_surface_whose_named_faces_lie_on_the_part(name, domain, style):
    collection = COLLECTIONS[name]
    generate = {"chairs": chairs.generate_chair, "bases": chairs.generate_chair_on_base}[name]
    fused_shape = generate(0, domain, style, is_fused=True)
    unfused_shape = generate(0, domain, style, is_fused=False)
    assert convert_to_trimesh(fused_shape).is_volume
    assert convert_to_trimesh(fused_shape).body_count == 1
    for is_part in (False, True):
        faces = fused_shape.keep_faces(select_named_faces(fused_shape, collection.part) == is_part)
        solid_meshes = unfused_shape.keep_faces(select_named_faces(unfused_shape, collection.part) == is_part)
        points = sample_points(faces, 40)
        _, distances, _ = trimesh.proximity.closest_point_naive(convert_to_trimesh(solid_meshes), points)
        assert distances.max() < 1e-4


def test_fused_armless_chair_has_no_named_faces():
    (seed,) = find_seeds(1, is_fused=True)
    armless = chairs.generate_chair(seed, "armless")
    assert convert_to_trimesh(armless).body_count == 1
    assert not select_named_faces(armless, "arms").any()


def test_unknown_style_is_reported():
    with pytest.raises(UserError, match=r"unknown chair style 'tublar'.*tubular"):
        chairs.generate_chair(0, "armless", "tublar")


def test_low_poly_chairs_have_at_most_300_triangles():
    for seed in find_seeds(20, style="low_poly", is_fused=False):
        assert len(chairs.generate_chair(seed, "armchair").faces) <= 300, seed


@pytest.mark.parametrize("axis", "xyz")
@pytest.mark.parametrize("direction", [1, -1])
def test_prism_of_concave_outline_has_exact_volume(axis, direction):
    outline = np.array([[0, 0], [2, 0], [2, 1], [1, 1], [1, 2], [0, 2]])[::direction]
    mesh = convert_to_trimesh(build_prism(outline, axis, (1, 5)))
    assert mesh.is_volume
    assert mesh.volume == pytest.approx(12)
    assert mesh.extents["xyz".index(axis)] == 4


def test_arm_kind_matches_the_generated_arms(monkeypatch):
    for seed in range(10):
        kind = chairs.arm_kind(seed)
        monkeypatch.setattr(chairs, "ARMS", {kind: ARMS[kind]})
        assert chairs.generate_chair(seed, "armchair").is_mesh


def test_chairs_stand_on_the_floor_with_their_back_to_minus_z():
    for seed in range(50):
        _, y, z = chairs.generate_chair(seed, "armless").vertices.T
        assert abs(y.min()) < 0.03
        assert z[y.argmax()] < 0


def test_tall_and_short_tables_of_one_seed_differ_only_in_height():
    for seed in range(50):
        short_table, tall_table = (COLLECTIONS["tables"].make(seed, domain) for domain in ("short", "tall"))
        assert len(short_table.vertices) == len(tall_table.vertices)
        np.testing.assert_array_equal(short_table.vertices[:4, [0, 2]], tall_table.vertices[:4, [0, 2]])
        assert tall_table.vertices[:, 1].max() > 2 * short_table.vertices[:, 1].max()


def test_airliners_have_narrower_wings_than_fighters():
    def compute_inverse_aspect_ratio(seed, domain):
        mesh = convert_to_trimesh(COLLECTIONS["planes"].make(seed, domain))
        return mesh.area_faces @ np.abs(mesh.face_normals[:, 1]) / mesh.extents[0] ** 2

    jets = [compute_inverse_aspect_ratio(seed, "jet") for seed in range(10)]
    fighters = [compute_inverse_aspect_ratio(seed, "fighter") for seed in range(10)]
    assert max(jets) < min(fighters)


def test_animals_share_one_genus_zero_topology():
    animals = COLLECTIONS["animals"]
    first = convert_to_trimesh(animals.make(0, "cow"))
    assert first.body_count == 1
    assert first.euler_number == 2
    assert 1000 <= len(first.vertices) <= 3000
    for seed, species in enumerate(animals.domains):
        np.testing.assert_array_equal(animals.make(seed, species).faces, first.faces)


@pytest.mark.parametrize("species", ["dog", "hippo", "horse"])
def test_one_seed_gives_every_species_the_same_pose(species):
    def compute_pose_offsets(species):
        poses = np.array([COLLECTIONS["animals"].make(seed, species).vertices.ravel() for seed in range(12)])
        return poses - poses.mean(axis=0)

    correlation = np.corrcoef(compute_pose_offsets("cow"), compute_pose_offsets(species))[:12, 12:]
    assert np.diag(correlation).mean() > 0.6


def test_chairs_of_one_seed_are_equal_without_their_named_bases():
    collection = COLLECTIONS["bases"]
    for seed in find_seeds(20, is_fused=False):
        shapes = [collection.make(seed, domain) for domain in collection.domains]
        legged, swivel = (shape.keep_faces(~select_named_faces(shape, collection.part)) for shape in shapes)
        np.testing.assert_array_equal(legged.vertices[legged.faces], swivel.vertices[swivel.faces])
        assert legged.vertices[:, 1].min() > 0.1, seed


def test_only_collections_that_differ_by_a_part_name_one():
    parts = {name: collection.part for name, collection in COLLECTIONS.items() if collection.part}
    assert parts == {"bases": "base", "chairs": "arms"}
