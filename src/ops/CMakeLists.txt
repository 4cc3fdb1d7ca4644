target_sources(tenslet_objects PRIVATE
  attention.cpp
  checks.cpp
  comparison.cpp
  creation.cpp
  decoding.cpp
  elementwise.cpp
  filling.cpp
  formula.cpp
  gather_scatter.cpp
  indexing.cpp
  joining.cpp
  layout.cpp
  loss.cpp
  map_builder.cpp
  masking.cpp
  matmul.cpp
  normalization.cpp
  numerics.cpp
  padding.cpp
  promotion.cpp
  quantize.cpp
  quantize_weight.cpp
  quantized_weight.cpp
  random.cpp
  recurrence.cpp
  rearranging.cpp
  reduction.cpp
  sampling.cpp
  shorthands.cpp
  scatter.cpp
  subscripts.cpp
  unary.cpp
  views.cpp
  weight_packing.cpp)
target_sources(tenslet_objects PRIVATE
  adaptive_pooling.cpp batch_norm.cpp channel_dropout.cpp convolution.cpp filtering.cpp
  grid_sample.cpp group_norm.cpp interpolate.cpp pixel_shuffle.cpp pooling.cpp taps.cpp
  transposed_convolution.cpp unfold.cpp windows.cpp)
  along_axis.cpp draws.cpp scan.cpp searching.cpp sorting.cpp unique.cpp)
target_sources(tenslet_objects PRIVATE batch_norm.cpp convolution.cpp pooling.cpp windows.cpp)
target_sources(tenslet_objects PRIVATE
  activations.cpp contraction.cpp cross_entropy.cpp einsum.cpp math.cpp spectral.cpp statistics.cpp
  vector_norm.cpp)
