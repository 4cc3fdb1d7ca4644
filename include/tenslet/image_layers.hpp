// Pools, resampling, padding and channel dropout as modules without parameters, so that a list of
// layers keeps PyTorch's numbering. Each calls the function of its name, which checks the options.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include <tenslet/convolution.hpp>
#include <tenslet/nn.hpp>
#include <tenslet/resampling.hpp>
#include <tenslet/shaping.hpp>
#include <tenslet/stateless.hpp>

namespace tenslet::nn {

/// Calls function(x, size, options).
template <auto function, class Size, class Options>
struct TENSLET_API WindowLayer : Stateless<function, Size, Options> {
  explicit WindowLayer(Size size, const Options& options = {})
      : Stateless<function, Size, Options>(size, options) {}
};

using MaxPool1d = WindowLayer<max_pool1d, std::int64_t, MaxPool1dOptions>;
using MaxPool2d = WindowLayer<max_pool2d, Size2d, MaxPoolOptions>;
using MaxPool3d = WindowLayer<max_pool3d, Size3d, MaxPool3dOptions>;
using AvgPool1d = WindowLayer<avg_pool1d, std::int64_t, AvgPool1dOptions>;
using AvgPool2d = WindowLayer<avg_pool2d, Size2d, AvgPoolOptions>;
using AvgPool3d = WindowLayer<avg_pool3d, Size3d, AvgPool3dOptions>;
using Unfold =
    WindowLayer<static_cast<Tensor (*)(const Tensor&, Size2d, const Im2colOptions&)>(unfold),
                Size2d, Im2colOptions>;

struct TENSLET_API Fold : Stateless<fold, Size2d, Size2d, Im2colOptions> {
  Fold(Size2d output_size, Size2d size, const Im2colOptions& options = {})
      : Stateless(output_size, size, options) {}
};

using AdaptiveAvgPool1d = Stateless<adaptive_avg_pool1d, std::int64_t>;
using AdaptiveAvgPool2d = Stateless<adaptive_avg_pool2d, Size2d>;
using AdaptiveAvgPool3d = Stateless<adaptive_avg_pool3d, Size3d>;
using AdaptiveMaxPool1d = Stateless<adaptive_max_pool1d, std::int64_t>;
using AdaptiveMaxPool2d = Stateless<adaptive_max_pool2d, Size2d>;
using AdaptiveMaxPool3d = Stateless<adaptive_max_pool3d, Size3d>;
using Upsample = Stateless<interpolate, InterpolateOptions>;
using PixelShuffle = Stateless<pixel_shuffle, std::int64_t>;
using PixelUnshuffle = Stateless<pixel_unshuffle, std::int64_t>;

/// `pad`, which stands for PyTorch's ZeroPad2d, ReflectionPad1d and all their kin.
struct TENSLET_API Pad : Stateless<pad, std::vector<std::int64_t>, PadOptions> {
  explicit Pad(std::vector<std::int64_t> amounts, const PadOptions& options = {})
      : Stateless(std::move(amounts), options) {}
};

/// Drops whole channels in training mode, and does nothing otherwise.
template <auto function>
struct TENSLET_API ChannelDropout : Dropout {
  using Dropout::Dropout;

  Tensor operator()(const Tensor& x) const { return function(x, p(), is_training()); }
  ChannelDropout rebuild() const { return ChannelDropout(p()); }
};

using Dropout1d = ChannelDropout<dropout1d>;
using Dropout2d = ChannelDropout<dropout2d>;
using Dropout3d = ChannelDropout<dropout3d>;

}  // namespace tenslet::nn
