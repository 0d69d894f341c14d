import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st

from hoi_pipeline.detection.runtime.roi_align import roi_align


@given(
    st.lists(
        st.tuples(*[st.floats(-20, 90, width=32)] * 2, *[st.floats(0, 120, width=32)] * 2),
        min_size=1,
        max_size=5,
    )
)
def test_roi_align_matches_torchvision(boxes):
    features = torch.randn(2, 3, 17, 23, generator=torch.Generator().manual_seed(0))
    # Offset from the positions where rounding decides whether a sample is inside.
    rois = torch.tensor(
        [(i % 2, x + 0.0137, y + 0.0137, x + w + 0.031, y + h + 0.031) for i, (x, y, w, h) in enumerate(boxes)]
    )
    expected = torchvision.ops.roi_align(features, rois, (7, 5), 0.25, 0, aligned=True)
    assert torch.allclose(roi_align(features, rois, (7, 5), 0.25), expected, atol=1e-4)
