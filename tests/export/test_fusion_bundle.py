"""Export of the `fusion` network."""

import pytest

from rssr.errors import RssrError
from rssr.inference import load_fusion_bundle
from rssr_export.cli import main
from rssr_export.fusion import export_fusion_bundle, verify_fusion_bundle
from rssr_training.fusion.checkpoint import load_pretrained_fusion


def test_verification_accepts_only_the_bundled_weights():
    network = load_pretrained_fusion("fusion").build_network()
    verify_fusion_bundle(load_fusion_bundle(), network)
    network["x4"].skip.weight.data += 0.01
    with pytest.raises(RssrError, match="fusion_x4_float32"):
        verify_fusion_bundle(load_fusion_bundle(), network)


def test_directory_with_other_files_is_not_overwritten(tmp_path):
    (tmp_path / "weights.npz").write_text("another model")
    with pytest.raises(RssrError, match="neither empty nor a fusion bundle"):
        export_fusion_bundle(load_pretrained_fusion("fusion"), tmp_path, overwrite=True)
    assert (tmp_path / "weights.npz").read_text() == "another model"


@pytest.mark.slow
def test_command_exports_a_checkpoint(tmp_path):
    load_pretrained_fusion("fusion").save(tmp_path / "last.pt")
    main([str(tmp_path / "last.pt"), "-o", str(tmp_path / "bundle")])
    exported, bundled = load_fusion_bundle(tmp_path / "bundle").manifest, load_fusion_bundle().manifest
    assert exported.files.keys() == bundled.files.keys()
    assert exported.training == bundled.training
