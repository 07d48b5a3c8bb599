"""Guided fusion: its resampling kernels, its analysis and `FusedSource`."""

import json
from dataclasses import replace

import numpy as np
import pytest

import rssr
from rssr.analysis import analyze_fusion
from rssr.assessment.fusion import fuse_arrays, measure_fusion_gains
from rssr.core.fusion import SENTINEL2_BANDS, FusionAnalysis
from rssr.core.fusion_kernels import downsample, upsample
from rssr.core.grids import GridSource
from rssr.core.raster_info import BandRole
from rssr.core.resampling import cast_to_dtype, upsample_bicubic, upsample_nearest
from rssr.core.windows import PixelBounds
from rssr.inference import list_bundles
from rssr.io import wrap_array
from rssr.pipeline.fused_source import FusedSource
from rssr.pipeline.row_buffer import RowBufferedSource

from ..rasters import make_urban_image, read_pixels

MIXTURE = np.array([[0.7, 0.2, 0.1], [-0.4, 0.3, 1.1]], np.float32)


def reduce_resolution(pixels, ratio, blur=0.3, offset=(0, 0)):
    margins = (2 * ratio, 2 * ratio)
    return downsample(
        np.pad(pixels.astype(np.float32), ((0, 0), margins, margins), "symmetric"), ratio, blur, offset
    )


def make_scene(ratio=2, side_px=96, **degradation):
    """Return guides, coarse bands that are mixtures of them, and those bands on the fine grid."""
    guides = 10 * make_urban_image(side_px=side_px).astype(np.float32) + 500
    reference = np.tensordot(MIXTURE, guides, 1)
    return guides, reduce_resolution(reference, ratio, **degradation), reference


def make_grids(guides, coarse, ratio=2, origin=(0, 0), nodata=None):
    return [
        GridSource(wrap_array(guides, None, nodata)),
        GridSource(wrap_array(coarse, None, nodata), ratio, origin),
    ]


def make_source(grids, band_sources=None, **options):
    band_sources = band_sources or [(1, index) for index in range(len(grids[1].source.raster_info.bands))]
    raster_info = replace(
        grids[1].source.raster_info,
        extent=grids[0].source.raster_info.extent,
        bands=tuple(grids[grid].source.raster_info.bands[band] for grid, band in band_sources),
    )
    return FusedSource("scene", raster_info, grids, band_sources, analyze_fusion(grids), **options)


def read_whole(source):
    return source.read(source.raster_info.extent).values


def compute_rmse(result, reference):
    return np.sqrt(np.mean(np.square(result.astype(np.float64) - reference)))


@pytest.mark.parametrize("ratio", [2, 3, 4, 6])
@pytest.mark.parametrize("offset", [(0, 0), (-0.5, 0.25)])
def test_resampling_reproduces_a_gradient_at_a_subpixel_offset(ratio, offset):
    rows, columns = np.mgrid[: 14 * ratio, : 14 * ratio].astype(np.float32)
    gradient = (rows + 3 * columns)[None]
    coarse = downsample(gradient, ratio, 0.3, offset)
    center = 2 * ratio + (ratio - 1) / 2
    assert coarse[0, 0, 0] == pytest.approx(4 * center + offset[0] + 3 * offset[1], abs=0.1)
    inner = slice(5 * ratio, -5 * ratio)
    np.testing.assert_allclose(upsample(coarse, ratio, 0.3, offset), gradient[:, inner, inner], atol=1e-3)


@pytest.mark.parametrize("ratio", [2, 3, 4, 6])
def test_fusion_recovers_detail_and_keeps_band_means(ratio):
    guides, coarse, reference = make_scene(ratio, 144)
    result = fuse_arrays(guides, coarse, ratio)
    assert compute_rmse(result, reference) < 0.3 * compute_rmse(upsample_bicubic(coarse, ratio), reference)
    np.testing.assert_allclose(result.mean(axis=(1, 2)), coarse.mean(axis=(1, 2)), rtol=2e-4)


@pytest.mark.parametrize("blur", [0.25, 0.5])
def test_analysis_estimates_the_blur_and_survives_json(blur):
    analysis = analyze_fusion(make_grids(*make_scene(blur=blur)[:2]))
    assert blur - 0.03 <= analysis.grids[1].blur <= blur
    assert all(band.explained_variance > 0.99 for band in analysis.grids[1].bands)
    assert FusionAnalysis.from_json(json.loads(json.dumps(analysis.to_json(), allow_nan=False))) == analysis


def test_half_pixel_offset_is_as_accurate_as_aligned_grids():
    guides, coarse, reference = make_scene(offset=(-0.5, -0.5))
    guides, reference = guides[:, :-1, :-1], reference[:, :-1, :-1]  # As in Landsat, the pan size is odd.
    error = compute_rmse(read_whole(make_source(make_grids(guides, coarse, origin=(-0.5, -0.5)))), reference)
    aligned_guides, aligned_coarse, aligned_reference = make_scene()
    assert error < 1.5 * compute_rmse(fuse_arrays(aligned_guides, aligned_coarse, 2), aligned_reference)


@pytest.mark.parametrize(("ratio", "shift"), [(2, (1, -2)), (6, (-1, 4))])
def test_misregistered_guides_are_shifted_onto_the_bands(ratio, shift):
    guides, coarse, reference = make_scene(ratio, 144)
    guides = np.roll(guides, shift, (1, 2))
    assert analyze_fusion(make_grids(guides, coarse, ratio)).grids[1].guide_shift == shift
    inner = np.s_[:, 12:-12, 12:-12]
    result, bicubic = fuse_arrays(guides, coarse, ratio)[inner], upsample_bicubic(coarse, ratio)[inner]
    assert compute_rmse(result, reference[inner]) < 0.3 * compute_rmse(bicubic, reference[inner])


def test_subpixel_misregistration_is_not_taken_for_blur():
    guides, _, reference = make_scene(side_px=192)
    guides, reference = (
        reduce_resolution(np.roll(guides, (1, -1), (1, 2)), 2),
        reduce_resolution(reference, 2),
    )
    analysis = analyze_fusion(make_grids(guides, reduce_resolution(reference, 2, 0.3))).grids[1]
    assert analysis.guide_shift == (0.5, -0.5)
    assert analysis.blur == pytest.approx(0.3, abs=0.04)


def test_noise_of_a_blurred_band_is_estimated_and_not_amplified():
    guides, coarse, reference = make_scene(side_px=144, blur=0.45)
    coarse += 20 * np.random.default_rng(0).standard_normal(coarse.shape, np.float32)
    for band in analyze_fusion(make_grids(guides, coarse)).grids[1].bands:
        assert band.noise * band.scale == pytest.approx(20, rel=0.15)
    assert compute_rmse(fuse_arrays(guides, coarse, 2, use_network=False), reference) < 20


def test_coarse_grid_may_extend_beyond_the_guides():
    guides, coarse, reference = make_scene(4, 144)
    crop = PixelBounds(9, 14, 131, 127).slices
    result = read_whole(make_source(make_grids(guides[crop], coarse, 4, origin=(-9, -14))))
    assert compute_rmse(result, reference[crop]) < 0.35 * compute_rmse(
        upsample_bicubic(coarse, 4)[crop], reference[crop]
    )


def test_result_is_independent_of_band_order_count_and_units():
    guides, coarse, _ = make_scene()
    expected = fuse_arrays(guides, coarse, 2)
    gains = np.array([1e-4, -3, 50], np.float32)[:, None, None]
    result = fuse_arrays((guides * gains)[::-1].copy(), coarse[::-1] * np.float32(1e-4) + 1, 2)
    np.testing.assert_allclose((result[::-1] - 1) * 1e4, expected, atol=0.5)
    np.testing.assert_allclose(fuse_arrays(guides, coarse[:1], 2), expected[:1], atol=15)


def test_more_than_four_guides_and_six_bands_are_fused():
    guides, coarse, reference = make_scene()
    result = fuse_arrays(np.concatenate([guides, guides]), np.tile(coarse, (4, 1, 1)), 2)
    np.testing.assert_allclose(result[6:], result[:2], atol=0.01)
    assert compute_rmse(result[6:], reference) < 0.3 * compute_rmse(upsample_bicubic(coarse, 2), reference)


@pytest.mark.parametrize("ratio", [2, 3])
def test_unrelated_band_takes_no_detail_from_the_guides(ratio):
    guides, _, _ = make_scene(ratio)
    rows, columns = np.mgrid[:96, :96]
    thermal = (3000 + 100 * np.sin(rows / 9) * np.cos(columns / 7))[None].astype(np.float32)
    coarse = reduce_resolution(thermal, ratio)
    result, blind = fuse_arrays(guides, coarse, ratio), rssr.upscale_array(coarse, scale=ratio)
    assert compute_rmse(result, thermal) <= compute_rmse(blind, thermal)
    np.testing.assert_allclose(
        fuse_arrays(guides[:, ::-1], coarse, ratio), result, atol=0.01 * np.ptp(thermal)
    )


def make_unrelated_band(side_px=96):
    """Return a sharp band that the guides of `make_scene` do not explain."""
    return 10 * make_urban_image(side_px=side_px)[:1, ::-1].swapaxes(1, 2).astype(np.float32) + 500


@pytest.mark.parametrize(("ratio", "blur"), [(2, 0.0), (2, 0.4), (3, 0.25)])
def test_sharp_unrelated_band_falls_back_to_blind_upscaling(ratio, blur):
    guides, coarse, _ = make_scene(ratio, blur=blur)
    unrelated = reduce_resolution(make_unrelated_band(), ratio, blur)
    grids = make_grids(guides, np.concatenate([coarse, unrelated]), ratio)
    analysis = analyze_fusion(grids)
    assert [bool(band.blind_analysis) for band in analysis.grids[1].bands] == [False, False, True]
    assert FusionAnalysis.from_json(json.loads(json.dumps(analysis.to_json()))) == analysis
    result, blind = read_whole(make_source(grids))[2:], rssr.upscale_array(unrelated, scale=ratio)
    assert compute_rmse(result, make_unrelated_band()) < 1.01 * compute_rmse(blind, make_unrelated_band())


def test_blind_band_follows_the_grid_offset_and_has_no_seams():
    guides, reference = make_scene()[0], make_unrelated_band()
    coarse = reduce_resolution(reference, 2, offset=(-0.5, -0.5))
    aligned_error = compute_rmse(fuse_arrays(guides, reduce_resolution(reference, 2), 2), reference)
    assert (
        compute_rmse(read_whole(make_source(make_grids(guides, coarse, 2, (-0.5, -0.5)))), reference)
        < 1.3 * aligned_error
    )
    coarse[:, 10:20, 15:30] = np.nan
    source = make_source(make_grids(guides, coarse, 2, (-0.5, -0.5)))
    expected = read_whole(source)
    np.testing.assert_array_equal(np.isnan(expected), upsample_nearest(np.isnan(coarse), 2))
    for window in PixelBounds(0, 0, 96, 96).split(96, 41):
        np.testing.assert_allclose(source.read(window).values, expected[window.slices], atol=0.02)


def make_sentinel2_grids(order=range(6), names=SENTINEL2_BANDS):
    """Return four guides, and six bands that mix them as Sentinel-2's do, in `order` and with `names`."""
    guides = np.concatenate([make_scene()[0], make_unrelated_band()])
    mixture = [[6, 3, 0, 1], [1, 1, 0, 8], [0, 0, 0, 10], [0, 0, 1, 10], [8, 0, 0, 3], [9, 0, 0, 1]]
    coarse = reduce_resolution(np.tensordot(np.array(mixture) / 10, guides, 1), 2)
    grids = make_grids(guides, coarse[list(order)])
    raster_info = grids[1].source.raster_info
    bands = tuple(replace(band, description=names[x]) for band, x in zip(raster_info.bands, order))
    return [grids[0], GridSource(replace(grids[1].source, raster_info=replace(raster_info, bands=bands)), 2)]


@pytest.mark.parametrize(
    ("order", "names", "expected"),
    [
        ([0, 1, 2, 4, 5, 3], SENTINEL2_BANDS, (0, 1, 2, 5, 3, 4)),
        (range(6), ["B5", "scene_B06_20m", "rededge3", "b8a", "swir16", "B12"], tuple(range(6))),
        (range(6), [""] * 6, tuple(range(6))),
        ([0, 1, 2, 4, 5, 3], [""] * 6, ()),
        (range(6), ["B1", "B2", "B3", "B4", "B5", "B7"], ()),
    ],
)
def test_sentinel2_bands_are_recognized_by_name_or_by_spectral_order(order, names, expected):
    assert analyze_fusion(make_sentinel2_grids(order, names)).grids[1].sentinel2_indexes == expected


def test_sentinel2_result_is_independent_of_band_order_and_windows():
    expected, order = read_whole(make_source(make_sentinel2_grids())), [5, 0, 3, 1, 4, 2]
    source = make_source(make_sentinel2_grids(order))
    for window in PixelBounds(0, 0, 96, 96).split(96, 41):
        np.testing.assert_allclose(source.read(window).values, expected[order][window.slices], atol=0.05)
    repeated = read_whole(make_source(make_sentinel2_grids(), [(1, x) for x in [*range(6), 2]]))
    np.testing.assert_array_equal(repeated, expected[[*range(6), 2]])


@pytest.mark.parametrize(("ratio", "origin"), [(2, (-0.5, -0.5)), (4, (0, 0)), (6, (0, 0))])
def test_any_window_equals_its_crop_of_the_whole(ratio, origin):
    guides, coarse, _ = make_scene(ratio, 192, blur=0.45)
    coarse += 20 * np.random.default_rng(0).standard_normal(coarse.shape, np.float32)
    guides = np.roll(guides, 1, 2)
    guides[:, 40:110, 100:150] = np.nan
    coarse[0, 90 // ratio :, : 70 // ratio] = np.nan
    source = make_source(make_grids(guides, coarse, ratio, origin), thread_count=2)
    expected = read_whole(source)
    for window in [*PixelBounds(0, 0, 192, 192).split(67, 101), PixelBounds(191, 191, 192, 192)]:
        np.testing.assert_allclose(source.read(window).values, expected[window.slices], atol=0.02)


def test_nodata_stays_in_place_and_does_not_spread():
    guides, coarse, reference = make_scene(side_px=144)
    guides, coarse = cast_to_dtype(guides, np.dtype("uint16")), cast_to_dtype(coarse, np.dtype("uint16"))
    guides[:, :, :40], coarse[:, :, :20], coarse[1, 50, 50] = 0, 0, 0
    guides[0, 20:60, 80:120] = 0
    result = read_whole(make_source(make_grids(guides, coarse, nodata=0)))
    np.testing.assert_array_equal(result == 0, upsample_nearest(coarse == 0, 2))
    bicubic = upsample_bicubic(make_scene(side_px=144)[1], 2)
    beside_edge, without_guide = np.s_[:, :, 40:44], np.s_[:, 20:60, 80:120]
    for region, limit in ((beside_edge, 0.5), (without_guide, 1.0)):
        assert compute_rmse(result[region], reference[region]) < limit * compute_rmse(
            bicubic[region], reference[region]
        )


def test_sparse_data_is_found_and_fused():
    guides, coarse, reference = make_scene()
    sparse_guides, sparse_coarse = (
        np.full((3, 200, 9000), np.nan, np.float32),
        np.full((2, 100, 4500), np.nan, np.float32),
    )
    sparse_guides[:, :96, 4000:4096], sparse_coarse[:, :48, 2000:2048] = guides, coarse
    result = make_source(make_grids(sparse_guides, sparse_coarse)).read(PixelBounds(0, 4000, 96, 4096)).values
    assert compute_rmse(result, reference) < 0.4 * compute_rmse(upsample_bicubic(coarse, 2), reference)


@pytest.mark.parametrize("side_px", [1, 3, 20])
@pytest.mark.parametrize("value", [7.0, np.nan])
def test_constant_and_empty_bands_are_unchanged(side_px, value):
    guides = make_scene()[0][:, : 2 * side_px, : 2 * side_px]
    result = fuse_arrays(guides, np.full((1, side_px, side_px), value, np.float32), 2)
    np.testing.assert_allclose(result, np.full((1, 2 * side_px, 2 * side_px), value), atol=0.01)


@pytest.mark.parametrize("zero", [0, 1000])
def test_band_does_not_undershoot_its_physical_zero(zero):
    guides, _, _ = make_scene()
    coarse = reduce_resolution(np.maximum(guides[:1] - 1800, 0), 2) + zero
    source = make_source(make_grids(guides, coarse))
    source.raster_info = replace(source.raster_info, bands=(replace(source.raster_info.bands[0], zero=zero),))
    assert read_whole(source).min() == zero


def test_fine_and_class_bands_are_copied_in_the_requested_order():
    guides, coarse, _ = make_scene()
    grids = make_grids(guides, coarse)
    raster_info = grids[1].source.raster_info
    bands = (raster_info.bands[0], replace(raster_info.bands[1], role=BandRole.CLASS))
    grids[1] = GridSource(replace(grids[1].source, raster_info=replace(raster_info, bands=bands)), 2)
    result = read_whole(make_source(grids, [(1, 1), (0, 2), (1, 0)]))
    np.testing.assert_array_equal(result[0], upsample_nearest(coarse[1], 2))
    np.testing.assert_array_equal(result[1], guides[2])
    np.testing.assert_array_equal(result[2], fuse_arrays(guides, coarse[:1], 2)[0])


def test_band_masks_follow_the_coarse_mask():
    guides, coarse, _ = make_scene()
    is_masked = np.zeros(coarse.shape, bool)
    is_masked[1, 10:20] = True
    source = make_source(make_grids(guides, np.ma.masked_array(coarse, is_masked)))
    np.testing.assert_array_equal(
        source.read(source.raster_info.extent).mask, ~upsample_nearest(is_masked, 2)
    )


def test_int8_matches_float32():
    guides, coarse, reference = make_scene()
    grids = make_grids(guides[:1], coarse)
    int8, float32 = (read_whole(make_source(grids, precision=name)) for name in ("int8", "float32"))
    assert 0 < compute_rmse(int8, float32) < 0.25 * compute_rmse(float32, reference)


def test_grid_that_does_not_cover_the_guides_is_rejected():
    guides, coarse, _ = make_scene()
    with pytest.raises(ValueError, match="does not cover"):
        make_source(make_grids(guides, coarse[:, :30]))


def test_row_buffer_reads_each_block_row_once():
    pixels = make_urban_image()
    inner, reads = wrap_array(pixels, None, None), []

    class RecordingSource:
        name, raster_info, block_shape = "scene", inner.raster_info, (64, 64)

        def read(self, window):
            reads.append((window.top, window.bottom))
            return inner.read(window)

    source = RowBufferedSource(RecordingSource())
    for top in range(0, 160, 20):
        window = PixelBounds(top, 5, top + 40, 90)
        np.testing.assert_array_equal(source.read(window).values, pixels[window.slices])
    assert reads == [(0, 40), (40, 64), (64, 128), (128, 192)]


def test_gains_are_reported_for_each_fused_band():
    guides, coarse, _ = make_scene(side_px=192)
    coarse[1] = 5
    gains_db = measure_fusion_gains(make_grids(guides, coarse))
    assert list(gains_db) == [(1, 0)]
    assert gains_db[1, 0] > 6


def test_fusion_is_not_a_model_for_blind_upscaling():
    assert "fusion" not in [bundle.manifest.name for bundle in list_bundles()]
    with pytest.raises(rssr.RssrError, match="not an upscaling model"):
        rssr.upscale_array(make_urban_image(), model="fusion")


@pytest.mark.quality
def test_network_improves_on_the_linear_stage_for_sentinel2(shared_data):
    pixels = read_pixels(shared_data / "data/val/sentinel2_multiband/ireland_8.tif")
    guides, reference = reduce_resolution(pixels[:4], 2, 0.25), pixels[4:, ::2, ::2]
    for ratio in (2, 4):
        coarse = reduce_resolution(reference, ratio, 0.25)
        network, linear = (
            compute_rmse(fuse_arrays(guides, coarse, ratio, flag), reference) for flag in (True, False)
        )
        assert network < 0.95 * linear < 0.4 * compute_rmse(upsample_bicubic(coarse, ratio), reference)
