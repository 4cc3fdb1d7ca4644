"""Convolution, pooling, normalisation and resampling."""

from opinfo.row import Row, any_number, rows


def functional(names, **options):
    return [Row(f"nn.functional.{name}", **options) for name in names.split()]


def if_it_drops(sample):
    drops = sample.kwargs.get("training", True) and sample.kwargs.get("p", 0.5) > 0
    return any_number(sample) if drops else None


ROWS = rows(
    *functional("conv1d conv2d conv3d unfold"),
    # The bias is added to a result that is rounded already, and in 3-D to a sum of such.
    *functional("conv_transpose1d conv_transpose2d", roundings=1),
    *functional("conv_transpose3d", roundings=2),
    *functional("max_pool1d max_pool2d max_pool3d avg_pool1d avg_pool2d avg_pool3d"),
    *functional("adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d"),
    *functional("adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d"),
    *functional("batch_norm group_norm instance_norm layer_norm rms_norm"),
    *functional("interpolate grid_sample pixel_shuffle pixel_unshuffle"),
    *functional("dropout2d dropout3d", random=if_it_drops),
)
