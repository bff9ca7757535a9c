"""`ustnet view` in a headless Chromium."""

import dataclasses
import json
import re
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect
from scipy.spatial import KDTree

import ustnet_jax as ust
from tests.viewer.tab import CHROMIUM, Tab, launch_chromium
from ustnet_jax.api import DEMO
from ustnet_jax.data.generated import COLLECTIONS
from ustnet_jax.editing.edit import Check, Edit, Status
from ustnet_jax.formats.names import select_named_faces
from ustnet_jax.geometry.frames import UP_AXIS_ROTATIONS
from ustnet_jax.geometry.sampling import compute_face_areas
from ustnet_jax.geometry.shape import Material
from ustnet_jax.report.changes import FAULT_COLOR, PIECE_COLORS
from ustnet_jax.viewer import server
from ustnet_jax.viewer.catalogue import (
    AUTO_ORIENTATION,
    CatalogEntry,
    list_example_entries,
    list_file_entries,
)
from ustnet_jax.viewer.results import Result, ResultCache
from ustnet_jax.viewer.server import run_server
from ustnet_jax.viewer.transfers import LoadedShape, encode_download

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs chromium")]

STORED = Path(__file__).parents[1] / "stored"
MARKUP = "<img src=x id=live> ![a](b) {1+1} *c*"


@pytest.fixture
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def viewer(tmp_path):
    """The command, on a run with markup in its name and in a domain's."""
    run = shutil.copytree(DEMO, tmp_path / MARKUP)
    config = json.loads((run / "config.json").read_text())
    (run / "config.json").write_text(json.dumps(config | {"domains": ["armchair", MARKUP]}))
    ust.write_shape(tmp_path / "plain.off", COLLECTIONS["chairs"].make(1000, "armless"))
    arguments = ["view", run, tmp_path / "plain.off", "--port", "0"]
    with subprocess.Popen(
        [sys.executable, "-m", "ustnet_jax.main", *arguments], stdout=subprocess.PIPE
    ) as process:
        try:
            yield process.stdout.readline().decode().strip()
        finally:
            process.send_signal(signal.SIGTERM)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_translator_processes_upload_and_serves_download(viewer, browser, tmp_path):
    assert viewer.startswith("http://127.0.0.1:")
    model = ust.load(DEMO)
    tab = Tab(browser, viewer)
    expect(tab.get_field("Shape")).to_have_value("plain.off")
    tab.wait_for_text("removed")
    tab.wait_for_color(PIECE_COLORS["added"])

    chair = COLLECTIONS["chairs"].make(1000, "armless")
    chair = dataclasses.replace(chair, vertices=chair.vertices @ UP_AXIS_ROTATIONS["z"] * 1000 + 5000)
    tab.upload("shape", f"{MARKUP}.obj", encode_download(chair, "chair", "obj")[1])
    expect(tab.get_field("Shape")).to_have_value(f"{MARKUP}.obj")
    expect(tab.set_slider("Amount, %", 54)).to_have_value("50")
    half = tab.download(tmp_path)
    assert half.name.endswith("_armchair_50.obj")
    expected = model.interpolate(chair, "armchair", frames=3)[1]
    assert len(expected.faces) > len(chair.faces)
    assert compute_face_areas(ust.read_shape(half)).sum() == pytest.approx(
        compute_face_areas(expected).sum(), rel=1e-3
    )

    tab.upload("shape", f"{MARKUP}.ply", b"<html>")
    tab.wait_for_text(f"Error: {MARKUP}.ply: this is a web page")
    tab.select_option("Target", f"to {MARKUP}")
    tab.wait_for_text("Unchanged: ")

    armchair = COLLECTIONS["chairs"].make(1001, "armchair")
    armchair = dataclasses.replace(armchair, vertices=armchair.vertices @ UP_AXIS_ROTATIONS["z"])
    tab.upload("reference", "arms.obj", encode_download(armchair, "arms", "obj")[1])
    expect(tab.get_field("Reference")).to_have_value("arms.obj")
    tab.select_option("Format", "glb")
    tab.get_field("Raw output").click()
    tab.wait_for_color(PIECE_COLORS["generated"])
    expected = model.interpolate(chair, like=armchair, frames=3, raw=True)[1]
    raw = tab.download(tmp_path)
    assert raw.name.endswith("_like_arms_raw_50.glb")
    np.testing.assert_allclose(ust.read_shape(raw).vertices, expected.vertices, atol=0.1)

    tab.page.reload()
    expect(tab.get_field("Reference")).to_have_value("arms.obj")
    tab.select_option("Target", "to armchair")
    tab.upload("shape", "arms.ply", encode_download(armchair, "arms", "ply")[1])
    expect(tab.get_field("Target")).to_have_value(f"to {MARKUP}")

    assert tab.page.locator("#live").count() == 0
    assert not tab.page_errors
    assert tab.hosts - {""} == {urlsplit(viewer).netloc}  # Addresses in the page's own memory have no host.


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_autoencoder_reconstructs_upload_without_dataset(browser, tmp_path):
    run = shutil.copytree(
        STORED / "runs/spiralnet", tmp_path / "run", ignore=shutil.ignore_patterns("data.npz")
    )
    model = ust.load(run)
    file = STORED / "ellipsoid.ply"
    with run_server(model, [], AUTO_ORIENTATION, "127.0.0.1", 0) as address:
        tab = Tab(browser, address)
        tab.wait_for_text("Upload a shape to begin")
        tab.upload("shape", file.name, file.read_bytes())
        tab.wait_for_text("Distance to the input's same vertex")
        tab.wait_for_color("#b40426")
        actual = ust.read_shape(tab.download(tmp_path))
        np.testing.assert_allclose(
            actual.vertices, model.reconstruct(ust.read_shape(file)).vertices, atol=1e-5
        )

        tab.upload("shape", "chair.ply", (STORED / "chair.ply").read_bytes())
        tab.wait_for_text("SpiralNet takes only the template's topology")
        expect(tab.page.get_by_role("button", name="Download")).to_be_disabled()
        assert tab.hosts - {""} == {urlsplit(address).netloc}
        assert not tab.page_errors


def test_autoencoder_selects_user_file_and_renders_at_phone_width(browser):
    model = ust.load(STORED / "runs/spiralnet")
    with run_server(
        model,
        list_file_entries([STORED / "ellipsoid.ply"], AUTO_ORIENTATION) + list_example_entries(model.run),
        AUTO_ORIENTATION,
        "127.0.0.1",
        0,
    ) as address:
        tab = Tab(browser, address, size=(390, 760))
        expect(tab.get_field("Shape")).to_have_value("ellipsoid.ply")
        assert tab.wait_for_color("#b40426")[:, 1].max() < tab.get_field("Shape").bounding_box()["y"]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_edit_can_be_selected_adjusted_marked_rotated_and_undone(browser, tmp_path):
    model = ust.load(DEMO)
    armless, armchair = (COLLECTIONS["chairs"].make(100_000, domain) for domain in ("armless", "armchair"))
    material_fields = {
        "face_materials": np.arange(len(armless.faces)) // 12 % 2,
        "materials": (Material("oak"), Material("<b>")),
    }
    armless = dataclasses.replace(armless, **material_fields)
    entries = [
        CatalogEntry("a.glb", lambda: LoadedShape(armless), AUTO_ORIENTATION),
        CatalogEntry("b.ply", lambda: LoadedShape(armchair), AUTO_ORIENTATION),
    ]

    def download_area():
        tab.page.wait_for_timeout(500)  # Viser holds a message back for a moment.
        return compute_face_areas(ust.read_shape(tab.download(tmp_path))).sum()

    def approx_area(edit):
        return pytest.approx(compute_face_areas(edit.shape).sum(), rel=1e-4)

    with run_server(model, entries, AUTO_ORIENTATION, "127.0.0.1", 0) as address:
        tab = Tab(browser, address, size=(900, 700))
        tab.page.locator("label:has(img)").nth(1).click()
        second_candidate = model.candidates(armless, "armchair", count=6)[1]
        assert download_area() == approx_area(second_candidate)
        tab.set_slider("Thickness", 1.5)
        corrections = ust.Corrections(donor=second_candidate.donor, thickness=1.5)
        thickened_area = download_area()
        assert thickened_area != approx_area(second_candidate)
        assert thickened_area == approx_area(model.edit(armless, "armchair", corrections=corrections))
        tab.click_button("Undo")
        assert download_area() == approx_area(second_candidate)
        for option in ("1: oak", "2: <b>"):
            tab.select_option("Material", option)
            result = ust.read_shape(tab.download(tmp_path))
            part = result.face_materials[result.face_objects == second_candidate.patch.name]
            assert {result.materials[slot].name for slot in part} == {option[3:]}

        tab.select_option("Shape", "b.ply")
        expect(tab.get_field("Target")).to_have_value("to armless")
        removed_pixels = tab.wait_for_color(PIECE_COLORS["removed"])
        uncorrected_edit = model.edit(armchair, "armless")
        tab.page.mouse.click(*find_densest_pixel(removed_pixels))
        assert download_area() > 1.005 * compute_face_areas(uncorrected_edit.shape).sum()
        tab.click_button("Undo")
        tab.drag_box("Control", (removed_pixels.min(0) - 12).tolist(), (removed_pixels.max(0) + 12).tolist())
        assert download_area() == pytest.approx(compute_face_areas(armchair).sum(), rel=0.01)
        tab.click_button("Start over")
        tab.drag_box("Shift", (5, 5), (250, int(removed_pixels[:, 1].min()) - 10))
        assert download_area() < 0.98 * compute_face_areas(uncorrected_edit.shape).sum()
        tab.click_button("Start over")
        tab.click_button("Tip")
        assert download_area() != approx_area(uncorrected_edit)
        for _ in range(3):
            tab.click_button("Tip")
            tab.page.wait_for_timeout(300)
        assert download_area() == approx_area(uncorrected_edit)
        assert not tab.page_errors


def make_entry(name, seed, domain="armless"):
    shape = COLLECTIONS["chairs"].make(seed, domain)
    return CatalogEntry(name, lambda: LoadedShape(shape), AUTO_ORIENTATION)


@pytest.fixture(scope="module")
def demo_model():
    return ust.load(DEMO)


@pytest.fixture
def chair_entries():
    return [make_entry("a.ply", 100_000), make_entry("b.ply", 1000)]


def find_densest_pixel(pixels):
    neighbor_counts = KDTree(pixels).query_ball_point(pixels, 4, return_length=True)
    return pixels[neighbor_counts.argmax()].tolist()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_corrections_are_replayed_and_marked_part_is_saved(browser, demo_model, ustnet, tmp_path):
    armchair = COLLECTIONS["chairs"].make(100_000, "armchair")
    source_path = tmp_path / "chair.ply"
    ust.write_shape(source_path, armchair)
    entries = list_file_entries([source_path], AUTO_ORIENTATION)
    with run_server(demo_model, entries, AUTO_ORIENTATION, "127.0.0.1", 0) as address:
        tab = Tab(browser, address, size=(1100, 800))
        expect(tab.get_field("Target")).to_have_value("to armless")
        arm_pixel = find_densest_pixel(tab.wait_for_color(PIECE_COLORS["removed"]))
        tab.get_field("Both sides").click()
        tab.page.mouse.click(*arm_pixel)
        tab.wait_for_text("Save corrections")
        corrected_path = tab.download(tmp_path)
        corrections_path = tab.download(tmp_path, "Save corrections")

        tab.select_option("Target", "mark a part")
        tab.wait_for_text("Mark the part")
        tab.click_button("Download")
        tab.wait_for_text("Error: nothing is marked yet")
        tab.page.mouse.click(*arm_pixel)
        tab.wait_for_color(PIECE_COLORS["removed"])
        tab.fill_textbox("Part name", "Armrest")
        tab.page.wait_for_timeout(500)  # Viser holds a message back for a moment.
        example = ust.read_shape(tab.download(tmp_path))
        assert not tab.page_errors

    options = ("--to", "armless", "--corrections", corrections_path, "--force", "--out", tmp_path / "out")
    assert ustnet("translate", "demo", source_path, *options)[0] == 0
    assert (tmp_path / "out/chair.ply").read_bytes() == corrected_path.read_bytes()
    part = example.keep_faces(select_named_faces(example, "Armrest"))
    arms = armchair.keep_faces(armchair.object_names == "arms")
    assert len(example.faces) == len(armchair.faces)
    assert part.is_mesh
    assert KDTree(arms.vertices).query(part.vertices)[0].max() < 1e-5


def test_dropdowns_open_at_phone_width(browser, demo_model, chair_entries, tmp_path):
    with run_server(demo_model, chair_entries, AUTO_ORIENTATION, "127.0.0.1", 0) as address:
        tab = Tab(browser, address, size=(390, 760), is_mobile=True)
        for label, option in (("Shape", "b.ply"), ("Target", "to armless"), ("Format", "glb")):
            expect(tab.page.get_by_role("button", name="Download")).to_be_enabled()
            tab.get_field(label).tap()
            tab.page.get_by_role("option", name=option, exact=True).tap()
            assert tab.page.evaluate("innerWidth") == 390
            expect(tab.get_field(label)).to_have_value(option)
        assert tab.download(tmp_path).name == "b_armless.glb"


def test_viewers_on_different_ports_keep_their_own_uploads(browser):
    model = ust.load(STORED / "runs/spiralnet")
    content = (STORED / "ellipsoid.ply").read_bytes()
    with (
        run_server(model, [], AUTO_ORIENTATION, "127.0.0.1", 0) as first_address,
        run_server(model, [], AUTO_ORIENTATION, "127.0.0.1", 0) as second_address,
    ):
        tab = Tab(browser, first_address)
        uploads = {first_address: "first.ply", second_address: "second.ply"}
        for address, name in uploads.items():
            tab.page.goto(address)
            tab.upload("shape", name, content)
            expect(tab.get_field("Shape")).to_have_value(name)
        for address, name in uploads.items():
            tab.page.goto(address)
            expect(tab.get_field("Shape")).to_have_value(name)


def test_refused_edit_stays_marked_after_failed_upload(
    browser, demo_model, chair_entries, monkeypatch, tmp_path
):
    find_candidates = demo_model.candidates
    failed_check = Check("joints", False, "the part floats", locations=((0.0, 0.6, 0.2),))

    def find_refused_candidates(*args, **kwargs):
        return [edit.with_checks([failed_check]) for edit in find_candidates(*args, **kwargs)]

    monkeypatch.setattr(demo_model, "candidates", find_refused_candidates)
    with run_server(demo_model, chair_entries, AUTO_ORIENTATION, "127.0.0.1", 0) as address:
        tab = Tab(browser, address)
        tab.wait_for_text("Refused: the part floats")
        tab.wait_for_color(FAULT_COLOR)
        tab.upload("shape", "empty.obj", b"")
        tab.wait_for_text("Error: empty.obj")
        tab.wait_for_text("Refused: the part floats")
        assert tab.download(tmp_path).name == "a_armchair_refused.ply"
        tab.wait_for_text("Refused: the part floats")
        expect(tab.page.get_by_text("Error: empty.obj")).to_have_count(0)


def test_refused_fit_stays_marked_after_failed_upload(browser, monkeypatch, tmp_path):
    model = ust.load(STORED / "runs/spiralnet")
    shape = ust.read_shape(STORED / "ellipsoid.ply")
    registration = mock.Mock(
        problem="too little is covered", covered=None, **{"format_summary.return_value": "error 1"}
    )
    result = Result(Edit(shape, shape, Status.GENERATED), (), registration)
    monkeypatch.setattr(ResultCache, "_compute_result", lambda self, request: result)
    with run_server(
        model,
        list_file_entries([STORED / "ellipsoid.ply"], AUTO_ORIENTATION),
        AUTO_ORIENTATION,
        "127.0.0.1",
        0,
    ) as address:
        tab = Tab(browser, address)
        tab.wait_for_text("Refused: too little is covered")
        tab.upload("shape", "empty.obj", b"")
        tab.wait_for_text("Error: empty.obj")
        tab.wait_for_text("Refused: too little is covered")
        assert tab.download(tmp_path).name == "ellipsoid_reconstructed_refused.ply"


def test_slider_set_while_candidate_is_queued_keeps_its_value(
    browser, demo_model, chair_entries, monkeypatch, tmp_path
):
    executor = ThreadPoolExecutor(1)
    monkeypatch.setattr(server, "ThreadPoolExecutor", lambda worker_count: executor)
    with run_server(demo_model, chair_entries, AUTO_ORIENTATION, "127.0.0.1", 0) as address:
        tab = Tab(browser, address, size=(900, 700))
        tile = tab.page.locator("label:has(img)").nth(1)
        expect(tile).to_be_visible()
        tab.set_slider("Height", 1.2)
        tab.download(tmp_path)

        release = threading.Event()
        executor.submit(release.wait)
        try:
            tile.click()
            thickness = tab.set_slider("Thickness", 1.5)
            tab.page.wait_for_timeout(1000)  # Viser throttles its messages.
        finally:
            release.set()

        result = ust.read_shape(tab.download(tmp_path))
        expect(thickness).to_have_value(re.compile(r"^1\.50?$"))
        chair = chair_entries[0].read().shape
        donor = demo_model.candidates(chair, "armchair", count=6)[1].donor
        expected = demo_model.edit(chair, "armchair", corrections=ust.Corrections(donor=donor, thickness=1.5))
        assert compute_face_areas(result).sum() == pytest.approx(
            compute_face_areas(expected.shape).sum(), rel=1e-4
        )


def test_choosing_another_shape_resets_amount(browser, demo_model, chair_entries, tmp_path):
    with run_server(demo_model, chair_entries, AUTO_ORIENTATION, "127.0.0.1", 0) as address:
        tab = Tab(browser, address, size=(900, 700))
        tab.wait_for_text("Thickness")
        amount = tab.set_slider("Amount, %", 50)
        assert tab.download(tmp_path).name == "a_armchair_50.ply"
        tab.select_option("Shape", "b.ply")
        assert tab.download(tmp_path).name == "b_armchair.ply"
        expect(amount).to_have_value("100")
        tab.wait_for_text("Thickness")
