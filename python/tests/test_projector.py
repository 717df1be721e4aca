import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from conftest import CONE, distances, error, noise

import sinograph as sg


def test_a_gaussian_projects_to_its_integrals_and_comes_back(cone):
    center, width = (2.0, -1.0, 1.5), 3.2
    z, y, x = np.meshgrid(*[np.arange(n) - (n - 1) / 2 for n in cone.domain], indexing="ij")
    volume = np.exp(-np.square(np.stack([x, y, z], -1) - center).sum(-1) / (2 * width**2))
    integrals = np.sqrt(2 * np.pi) * width * np.exp(-(distances(cone.scan, center) ** 2) / (2 * width**2))
    assert error(cone(volume), integrals) < 0.015 and error(cone.fbp(integrals), volume) < 0.025


def test_a_curved_helix_gives_the_integrals_along_its_arcs_and_comes_back():
    angles = np.arange(0, 1080, 5)
    keys = {"detector": (12, 48), "angles_deg": angles, "rise_per_turn_mm": -12, **CONE}
    A = sg.Projector(sg.Scan.cone(detector_shape="curved", **keys), sg.Grid((24, 26, 28), 1.0))
    # The source sinks through z = 0, and the columns are 0.01 radians apart about it.
    turn = np.radians(angles)[:, None, None]
    fan, height = turn - 0.01 * (np.arange(48) - 23.5), 0.01 * (np.arange(12)[:, None] - 5.5)
    source = np.stack([100 * np.sin(turn), -100 * np.cos(turn), (turn.mean() - turn) * 6 / np.pi], -1)
    ray = np.stack(np.broadcast_arrays(-np.sin(fan), np.cos(fan), height), -1)
    center, width = (2.0, -1.0, 1.5), 3.2
    distance = np.linalg.norm(np.cross(source - center, ray), axis=-1) / np.linalg.norm(ray, axis=-1)
    integrals = np.sqrt(2 * np.pi) * width * np.exp(-(distance**2) / (2 * width**2))
    z, y, x = np.meshgrid(*[np.arange(n) - (n - 1) / 2 for n in A.domain], indexing="ij")
    volume = np.exp(-np.square(np.stack([x, y, z], -1) - center).sum(-1) / (2 * width**2))
    assert error(A(volume), integrals) < 0.015 and error(A.fbp(integrals), volume) < 0.025


def test_a_detectors_shape_stays_with_its_vectors(cone):
    keys = {"detector": (30, 36), "vectors": cone.scan.vectors}
    flat, curved = sg.Scan.cone(**keys), sg.Scan.cone(detector_shape="curved", **keys)
    assert (flat.detector_shape, curved.detector_shape) == ("flat", "curved") and flat != curved
    assert pickle.loads(pickle.dumps(curved)) == curved
    proj_geom = {"type": "cyl_cone_vec", "DetectorRowCount": 30, "DetectorColCount": 36}
    proj_geom["Vectors"] = np.c_[flat.vectors, np.full(60, 200)]
    assert sg.from_astra(proj_geom, {"GridRowCount": 4, "GridColCount": 4, "GridSliceCount": 4})[0] == curved
    with pytest.raises(ValueError, match="flat or curved"):
        sg.Scan.cone(detector_shape="round", **keys)


def test_the_adjoint_is_exact(cone):
    x = noise(cone.domain)
    y = cone @ x
    assert np.vdot(x, cone.T @ y) == pytest.approx(np.vdot(y, y), rel=1e-5)
    assert (cone.T.domain, cone.T.range, cone.T.T) == (cone.range, cone.domain, cone)


@pytest.mark.parametrize(
    ("roll", "model", "kernel"),
    [(0, {"projector": "fourier"}, "# fourier"), (1, {"resample": "always"}, "resample(")],
)
def test_the_other_models_agree_with_the_direct_one(roll, model, kernel, put):
    scan = sg.Scan.parallel(detector=(12, 48), angles_deg=range(0, 180, 3), roll_deg=roll)
    direct, A = sg.Projector(scan), sg.Projector(scan, **model)
    z, y, x = np.meshgrid(*[np.arange(n) - (n - 1) / 2 for n in A.domain], indexing="ij")
    volume = np.exp(-((x - 3) ** 2 + y**2 + 4 * z**2) / 40).astype(np.float32)
    integrals = direct(volume)
    assert A != direct and kernel in str(sg.jit(A).plan(volume))
    assert error(A(put(volume)), integrals) < 0.005
    assert error(A.fbp(put(integrals)), direct.fbp(integrals)) < 0.005
    assert error(sg.reconstruct(integrals, scan, **model), A.fbp(integrals)) < 1e-5
    assert error(A.row_sums(), direct.row_sums()) == 0
    x = noise(A.domain)
    assert np.vdot(x, A.T(A(x))) == pytest.approx(np.vdot(A(x), A(x)), rel=1e-5)


def test_the_fourier_projector_takes_a_batch_of_slices_and_refuses_a_cone(cone):
    A = sg.Projector(sg.Scan.parallel(detector=(1, 20), angles_deg=range(0, 180, 9)), projector="fourier")
    batch = noise((5, *A.domain))
    assert error(A(batch), np.array([A(one) for one in batch])) < 1e-5
    assert str(sg.jit(A).plan(batch)).count("# fourier") == 1
    with pytest.raises(ValueError, match="needs a parallel beam"):
        sg.Projector(cone.scan, projector="fourier")
    with pytest.raises(ValueError, match="direct or fourier"):
        sg.Projector(cone.scan, projector="quick")


def test_the_callers_kind_comes_back_on_its_device(cone, put):
    x = put(noise(cone.domain))
    for operation, given in [(cone, x), (cone.T, cone(x)), (cone.fbp, cone(x)), (cone.back, cone(x))]:
        found = operation(given)
        assert (type(found), str(found.device), found.dtype) == (type(x), str(x.device), x.dtype)
    assert error(cone.T(cone(x)), cone.T(cone(noise(cone.domain)))) == 0


def test_any_strides_and_any_real_dtype_will_do(cone, put):
    x = np.round(4 * noise(cone.domain))
    truth = cone(x)
    assert error(cone(put(x.T.copy()).swapaxes(0, 2)), truth) == 0
    assert error(cone(put(np.repeat(x, 3, axis=2))[..., 1::3]), truth) == 0
    for dtype in (np.float64, np.float16, np.int16):
        assert error(cone(put(x.astype(dtype))), truth) == 0
    with pytest.raises(TypeError, match="real numbers"):
        cone(put(x.astype(np.complex64)))


def test_numpy_arrays_may_run_backwards_be_read_only_or_be_swapped(cone):
    x = noise(cone.domain)
    assert error(cone(x[::-1, :, ::-1].copy()[::-1, :, ::-1]), cone(x)) == 0
    assert error(cone(x.astype(">f4")), cone(x)) == 0
    assert error(cone(np.broadcast_to(np.float32(1), cone.domain)), cone.row_sums()) == 0


def test_leading_axes_are_a_batch(cone, fan, put):
    for A in (cone, fan):
        for operation, shape in [(A, A.domain), (A.T, A.range), (A.fbp, A.range)]:
            batch = noise((3, 2, *shape))
            truth = np.array([[operation(one) for one in row] for row in batch])
            assert error(operation(put(batch)), truth) < 1e-5
            assert error(operation(put(batch).swapaxes(0, 1)), truth.swapaxes(0, 1)) < 1e-5
    assert cone(np.zeros((0, *cone.domain))).shape == (0, *cone.range)


def test_a_batch_of_fans_is_one_launch(fan):
    plan = sg.jit(fan).plan(noise((32, *fan.domain)))
    assert str(plan).count("forward(") == 1 and "constexpr int NZ = 32;" in "".join(plan.cuda_sources())


def test_one_image_may_have_two_axes(fan):
    image = noise((22, 26))
    assert error(fan(image), fan(image[None])[:, 0]) == 0
    assert fan.fbp(fan(image)).shape == image.shape


def test_a_wrong_shape_is_named(cone, fan):
    with pytest.raises(ValueError, match=r"volume must have the shape \(24, 26, 28\).*not \(24, 28, 26\)"):
        cone(np.zeros((24, 28, 26)))
    with pytest.raises(ValueError, match="swap those first two axes"):
        cone.T(np.zeros((30, 60, 36)))
    with pytest.raises(ValueError, match=r"\[..., None, :, :\]"):
        fan(np.zeros((5, 22, 26)))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: sg.Scan.parallel(detector=(4, 8)), "exactly one of"),
        (lambda: sg.Scan.parallel(detector=(4, 8, 1), angles_deg=[0, 90]), "needs 2 numbers"),
        (lambda: sg.Scan.parallel(detector=(4, -8), angles_deg=[0, 90]), "-8"),
        (lambda: sg.Scan.parallel(detector=(4, 8), angles_deg=[0, np.nan]), "finite"),
        (
            lambda: sg.Scan.cone(detector=(4, 8), angles_deg=[0], **CONE | {"source_to_axis_mm": 300}),
            "nearer",
        ),
        (lambda: sg.Scan.cone(detector=(4, 8), vectors=np.ones((3, 6))), "12 numbers"),
        (lambda: sg.Grid((4, 8)), "three numbers"),
        (lambda: sg.Grid((4, 8, 8), -1), "voxel's size"),
        (
            lambda: sg.Projector(sg.Scan.cone(detector=(4, 8), angles_deg=[0], **CONE), sg.Grid((9, 999, 9))),
            "source",
        ),
        (
            lambda: sg.Projector(sg.Scan.parallel(detector=(4, 8), angles_deg=[0]), devise="cpu"),
            "mean device",
        ),
    ],
)
def test_an_impossible_geometry_is_refused_when_it_is_made(make, words):
    with pytest.raises(ValueError, match=words):
        make()


def test_doubts_are_warnings_at_the_users_line():
    with pytest.warns(sg.ScanWarning, match="angles_rad") as caught:
        short = sg.Scan.parallel(detector=(1, 8), angles_deg=np.linspace(0, np.pi, 30))
    with pytest.warns(sg.ScanWarning, match="degrees") as later:
        sg.Projector(short).fbp(np.ones(short.shape))
    assert {warning.filename for warning in [*caught, *later]} == {__file__}


def test_projectors_pickle(cone, fan):
    helix = sg.Scan.cone(
        detector=(30, 36), vectors=cone.scan.vectors + np.outer(range(60), np.eye(12)[2]) / 9
    )
    for A in (cone, sg.Projector(helix, cone.grid, device="cpu"), fan):
        copy, x = pickle.loads(pickle.dumps(A)), noise(A.domain)
        assert copy == A and hash(copy) == hash(A) and error(copy(x), A(x)) == 0
    assert pickle.loads(pickle.dumps(cone.T)) == cone.T


def test_astras_geometries_convert():
    angles = np.radians(np.arange(0, 360, 30))
    proj_geom = {"type": "cone", "DetectorSpacingX": 2.0, "DetectorSpacingY": 3.0, "ProjectionAngles": angles}
    proj_geom |= {"DetectorRowCount": 5, "DetectorColCount": 7}
    proj_geom |= {"DistanceOriginSource": 100.0, "DistanceOriginDetector": 50.0}
    window = dict(
        zip([f"Window{end}{axis}" for axis in "XYZ" for end in ("Min", "Max")], [0, 6, -4, 4, -1, 3])
    )
    vol_geom = {"GridRowCount": 4, "GridColCount": 6, "GridSliceCount": 8, "option": window}
    scan, grid = sg.from_astra(proj_geom, vol_geom)
    # ASTRA's manual has these vectors for a cone.
    sin, cos, zero = np.sin(angles), np.cos(angles), 0 * angles
    vectors = [
        100 * sin,
        -100 * cos,
        zero,
        -50 * sin,
        50 * cos,
        zero,
        2 * cos,
        2 * sin,
        zero,
        zero,
        zero,
        zero + 3,
    ]
    assert scan.shape == (12, 5, 7) and scan.vectors == pytest.approx(np.transpose(vectors))
    assert grid == sg.Grid((8, 4, 6), (0.5, 2, 1), (1, 0, 3))
    flat = {"type": "parallel", "DetectorWidth": 1.0, "DetectorCount": 9, "ProjectionAngles": angles}
    assert sg.Projector(*sg.from_astra(flat, {"GridRowCount": 4, "GridColCount": 6})).domain == (1, 4, 6)
    with pytest.raises(ValueError, match="2D and the other 3D"):
        sg.from_astra(flat, vol_geom)


def test_tigres_geometries_convert():
    geo = SimpleNamespace(
        mode="cone", DSD=300, DSO=200, nDetector=np.array([5, 7]), dDetector=np.array([3.0, 2.0])
    )
    vars(geo).update(
        nVoxel=np.array([4, 6, 8]), dVoxel=np.ones(3), offOrigin=np.zeros(3), offDetector=[1.0, -2.0]
    )
    scan, grid = sg.from_tigre(geo, [0, np.pi / 2])
    expected = [[200, 0, 0, -100, -2, 1, 0, 2, 0, 0, 0, 3], [0, 200, 0, 2, -100, 1, -2, 0, 0, 0, 0, 3]]
    assert scan.vectors == pytest.approx(np.array(expected)) and grid == sg.Grid((4, 6, 8))
