"""`--model FILE.onnx`, with small networks whose output is known."""

import json

import numpy as np
import pytest
import rasterio

import rssr
from rssr.analysis import analyze_scene
from rssr.core.resampling import compute_cubic_weights, upsample_bicubic, upsample_nearest
from rssr.inference import load_bundle
from rssr.inference.constraints import compute_value_bounds

from ..rasters import make_test_image, read_pixels, read_valid_mask, write_raster
from .support import assert_pixels_close, downsample_average, parse_events, run_cli, upscale_and_read

onnx = pytest.importorskip("onnx")
UNIT_RANGE = {"input_range": (0, 1)}
DEEPNESS_METADATA = {"model_type": json.dumps("Superresolution")}


def write_onnx_model(
    path="net.onnx", *, scale=2, bands=3, max_value=1, size=None, shift_px=0, sharpen=0.5, radius_px=1,
    pad=True, trailing_operators=(), channels_last=False, metadata=None, external=False,
):  # fmt: skip
    """Write a model: clip, unsharp mask, bicubic upsampling, then each (operator, constant) that trails."""
    node, side = onnx.helper.make_node, 2 * radius_px + 1
    mask = np.full((bands, 1, side, side), -sharpen / side**2)
    mask[..., radius_px, radius_px] += 1 + sharpen
    taps = compute_cubic_weights(
        ((np.arange(scale) + 0.5) / scale - 0.5 + shift_px)[:, None] - np.arange(-2, 3)
    )
    cubic = np.tile(np.einsum("ay,bx->abyx", taps, taps).reshape(-1, 1, 5, 5), (bands, 1, 1, 1))
    constants = {"min_value": 0, "max_value": max_value, "mask": mask, "cubic": cubic}
    steps = [
        ("Transpose", [], {"perm": [0, 3, 1, 2] if channels_last else [0, 1, 2, 3]}),
        ("Clip", ["min_value", "max_value"], {}),
        ("Conv", ["mask"], {"group": bands, "pads": [radius_px * pad] * 4}),
        ("Conv", ["cubic"], {"group": bands, "pads": [2] * 4}),
        ("DepthToSpace", [], {"blocksize": scale, "mode": "CRD"}),
    ]
    for index, (operator, constant) in enumerate(trailing_operators):
        constants[f"c{index}"] = constant
        steps.append((operator, [f"c{index}"], {}))
    steps.append(("Transpose", [], {"perm": [0, 2, 3, 1] if channels_last else [0, 1, 2, 3]}))
    nodes = [
        node(operator, [f"v{i}", *inputs], [f"v{i + 1}"], **attributes)
        for i, (operator, inputs, attributes) in enumerate(steps)
    ]
    sides = size or ("rows", "columns")
    shape = [1, *sides, bands] if channels_last else [1, bands, *sides]
    graph = onnx.helper.make_graph(
        nodes,
        "network",
        [onnx.helper.make_tensor_value_info("v0", onnx.TensorProto.FLOAT, shape)],
        [onnx.helper.make_tensor_value_info(f"v{len(steps)}", onnx.TensorProto.FLOAT, None)],
        [onnx.numpy_helper.from_array(np.array(value, np.float32), key) for key, value in constants.items()],
    )
    model = onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)])
    onnx.helper.set_model_props(model, metadata or {})
    onnx.save(model, path, save_as_external_data=external, location=f"{path}.data", size_threshold=64)
    return path


def compute_expected_output(pixels, scale, sharpen=0.5, blur_px=0):
    padded = np.pad(pixels.astype(float), [(0, 0), (1, 1), (1, 1)], mode="symmetric")
    blurred = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2)).mean((3, 4))
    # The unsharp mask overshoots, and the range constraint applies to every model.
    lower, upper = (
        upsample_nearest(bound, scale)
        for bound in compute_value_bounds(padded, blur_px, 0, True, pixels.dtype == np.uint8)
    )
    return upsample_bicubic(pixels + sharpen * (pixels - blurred), scale).clip(lower, upper)


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_output_matches_network_at_its_scale_with_same_bounds(scale):
    pixels = make_test_image()
    result = upscale_and_read(
        write_raster("in.tif", pixels), model=write_onnx_model(scale=scale), **UNIT_RANGE
    )
    expected = compute_expected_output(pixels, scale)
    assert compute_rms(result - expected) < 0.45 < 2 < compute_rms(upsample_bicubic(pixels, scale) - expected)
    with rasterio.open("in.tif") as source, rasterio.open("out.tif") as output:
        assert (output.bounds, output.crs) == (source.bounds, source.crs)
        assert (output.tags()["RSSR_MODEL"], output.tags()["RSSR_PRECISION"]) == ("net", "float32")


@pytest.mark.parametrize(
    ("model_options", "options"),
    [
        ({"max_value": 255}, {"input_range": (0, 255)}),
        ({"trailing_operators": [("Mul", 255)]}, UNIT_RANGE),
        ({"metadata": DEEPNESS_METADATA}, {}),
        (
            {
                "max_value": 9,
                "trailing_operators": [("Div", 4), ("Sub", 0.25)],
                "metadata": {
                    "standardization_mean": "[-0.25, -0.25, -0.25]",
                    "standardization_std": "[0.25]",
                },
            },
            {},
        ),
        ({"size": (32, 32)}, UNIT_RANGE),
        ({"size": (64, 200)}, UNIT_RANGE),
        ({"channels_last": True}, UNIT_RANGE),
        ({"channels_last": True, "size": (48, 48)}, UNIT_RANGE),
        ({"bands": 1}, UNIT_RANGE),
        ({"external": True}, UNIT_RANGE),
    ],
)
def test_output_is_independent_of_input_range_size_and_layout(model_options, options):
    pixels = make_test_image(height=70, width=90)
    expected = rssr.upscale_array(pixels, model=write_onnx_model("plain.onnx"), **UNIT_RANGE)
    assert_pixels_close(
        rssr.upscale_array(pixels, model=write_onnx_model(**model_options), **options), expected
    )


@pytest.mark.parametrize("size", [None, (96, 96)])
def test_large_receptive_field_is_independent_of_tile_size(size):
    pixels, model = (
        make_test_image(height=100, width=130),
        write_onnx_model(radius_px=12, sharpen=0.2, size=size),
    )
    assert_pixels_close(
        *(rssr.upscale_array(pixels, model=model, tile=tile, **UNIT_RANGE) for tile in (32, 256))
    )


def test_nodata_mask_and_means_are_preserved_by_biased_network():
    pixels = make_test_image(5)
    pixels[:, 10:20, 15:40] = 0
    result = upscale_and_read(
        write_raster("in.tif", pixels, nodata=0),
        model=write_onnx_model(trailing_operators=[("Add", 0.02)]),
        **UNIT_RANGE,
    )
    assert np.array_equal(read_valid_mask("out.tif"), (pixels > 0).repeat(2, 1).repeat(2, 2))
    assert np.abs((downsample_average(result, 2) - pixels).mean((1, 2))).max() < 0.2  # The bias is 5.1.


def test_non_uint8_input_is_stretched_with_warning_unless_data_range_is_set():
    pixels, messages = make_test_image(dtype="uint16", low=300, high=9000), []
    source, expected = write_raster("in.tif", pixels), compute_expected_output(pixels, 2)
    options = {"model": write_onnx_model(), "on_message": messages.append, **UNIT_RANGE}
    assert compute_rms(upscale_and_read(source, data_range=(0, 10_000), **options) - expected) < 15
    assert not messages
    assert compute_rms(upscale_and_read(source, **options) - expected) < 15
    assert "--data-range" in messages[0]
    out_of_range_output = upscale_and_read(source, data_range=(0, 100), **options)
    (blur_px, *_) = analyze_scene(pixels[None], load_bundle("fast"), 2).band_blurs_px
    assert_pixels_close(out_of_range_output, compute_expected_output(pixels, 2, 0, blur_px).astype("uint16"))


@pytest.mark.parametrize(
    ("model_options", "options", "cause"),
    [
        ({}, {}, "--input-range 0 1"),
        ({}, {"input_range": (0, 255)}, "does not match the input"),
        ({}, {"input_range": (1, 0)}, "minimum"),
        ({"shift_px": 0.25}, UNIT_RANGE, r"shifts the image by about 0\.[23]"),
        ({"pad": False}, UNIT_RANGE, r"turns the shape \(3, 64, 64\) into \(3, 124, 124\)"),
        ({"scale": 8}, UNIT_RANGE, "2, 3 or 4 times"),
        ({"trailing_operators": [("Mul", np.nan)]}, UNIT_RANGE, "does not match the input"),
        (
            {"size": (64, 64), "trailing_operators": [("Add", np.linspace(-0.04, 0.04, 128))]},
            UNIT_RANGE,
            "seams",
        ),
        ({"bands": 4}, UNIT_RANGE, "takes 4 bands, and the raster has 3"),
        ({"metadata": {"standardization_mean": "[0.5]"}}, {}, "metadata"),
        ({}, {"scale": 4, **UNIT_RANGE}, "no scale 4. Use 2"),
        ({}, {"sharpness": 0.5, **UNIT_RANGE}, "sharpness"),
    ],
)
def test_unsupported_network_is_rejected_with_the_cause(model_options, options, cause):
    with pytest.raises(rssr.RssrError, match=cause):
        rssr.upscale_array(make_test_image(), model=write_onnx_model(**model_options), **options)


def test_input_range_is_rejected_for_a_bundle():
    with pytest.raises(rssr.RssrError, match="takes any units"):
        rssr.upscale_array(make_test_image(), **UNIT_RANGE)


def test_cli_lists_runs_and_checks_external_model(tmp_path):
    source, model = write_raster("in.tif", make_test_image()), write_onnx_model("my net.onnx", scale=3)
    (tmp_path / "broken.onnx").write_bytes(b"not a graph")
    process = run_cli(
        "models", model, write_onnx_model(metadata=DEEPNESS_METADATA), "broken.onnx", "absent.onnx", "--json"
    )
    described = [
        (entry["name"], entry["scales"], entry["needs_input_range"])
        for entry in parse_events(process.stdout, "model")
    ]
    assert described == [("my_net", [3], True), ("net", [2], False)]
    assert [error["source"] for error in parse_events(process.stdout, "error")] == [
        "broken.onnx",
        "absent.onnx",
    ]

    assert (
        run_cli("upscale", source, "-o", "out.tif", "--model", model, "--input-range", 0, 1).returncode == 0
    )
    assert compute_rms(read_pixels("out.tif") - compute_expected_output(make_test_image(), 3)) < 0.45
    report = rssr.check(source, models=["fast", model], **UNIT_RANGE)
    assert (report.scale, {entry.model for entry in report.models}) == (3, {"fast", model})


def test_check_scores_bicubic_network_zero_and_blurring_network_negative():
    models = [write_onnx_model("same.onnx", sharpen=0), write_onnx_model("soft.onnx", sharpen=-1)]
    report = rssr.check(
        write_raster("in.tif", make_test_image(height=128, width=128)), models=models, **UNIT_RANGE
    )
    gains_db = {entry.model: entry.gain_db for entry in report.models}
    assert gains_db["same.onnx"] == pytest.approx(0, abs=0.01)
    assert gains_db["soft.onnx"] < -1
    assert report.recommended is None
    assert "No model beats bicubic" in report.text
