// The layers of convolution.hpp and normalization.hpp that have parameters. Their meaning, initial
// values and names are PyTorch's. N is the number of spatial axes: 1, 2 or 3.
#pragma once

#include <cstdint>
#include <optional>

#include <tenslet/convolution.hpp>
#include <tenslet/export.hpp>
#include <tenslet/nn.hpp>
#include <tenslet/normalization.hpp>
#include <tenslet/shaping.hpp>

namespace tenslet::nn {

/// Parameters: weight [out, in / groups, size...], stored channels-last, and bias [out]. Both are
/// uniform within one over the root of a filter's size.
template <int N>
class TENSLET_API ConvNd : public Module {
 public:
  struct Options {
    std::int64_t in = 0;
    std::int64_t out = 0;
    SizeNd<N> size = 0;
    SizeNd<N> stride = 1;
    SizeNd<N> padding = 0;
    SizeNd<N> dilation = 1;
    std::int64_t groups = 1;
    bool bias = true;
    PadMode padding_mode = PadMode::constant;
    /// As in `ConvNdOptions`.
    bool same_padding = false;

    bool operator==(const Options&) const = default;
  };

  explicit ConvNd(const Options& options, const Init& init = {});

  Tensor operator()(const Tensor& x) const;

  Options options() const { return options_.get(); }
  void set_options(const Options& options) const;
  const Tensor& weight() const { return *weight_; }
  const std::optional<Tensor>& bias() const { return bias_.get(); }

 private:
  Watched<Options> options_;
  Parameter weight_ = parameter("weight");
  Parameter bias_ = parameter("bias");
};

using Conv1d = ConvNd<1>;
using Conv2d = ConvNd<2>;
using Conv3d = ConvNd<3>;

/// Parameters: weight [in, out / groups, size...], stored channels-last, and bias [out]. Both are
/// uniform within one over the root of the size of weight[0].
template <int N>
class TENSLET_API ConvTransposeNd : public Module {
 public:
  struct Options {
    std::int64_t in = 0;
    std::int64_t out = 0;
    SizeNd<N> size = 0;
    SizeNd<N> stride = 1;
    SizeNd<N> padding = 0;
    SizeNd<N> output_padding = 0;
    std::int64_t groups = 1;
    bool bias = true;
    SizeNd<N> dilation = 1;

    bool operator==(const Options&) const = default;
  };

  explicit ConvTransposeNd(const Options& options, const Init& init = {});

  Tensor operator()(const Tensor& x) const;
  /// With the output padding for which the result's spatial axes are the last N of `output_size`.
  /// Throws ArgumentError if there is none.
  Tensor to_size(const Tensor& x, const Shape& output_size) const;

  Options options() const { return options_.get(); }
  void set_options(const Options& options) const;
  const Tensor& weight() const { return *weight_; }
  const std::optional<Tensor>& bias() const { return bias_.get(); }

 private:
  Watched<Options> options_;
  Parameter weight_ = parameter("weight");
  Parameter bias_ = parameter("bias");
};

using ConvTranspose1d = ConvTransposeNd<1>;
using ConvTranspose2d = ConvTransposeNd<2>;
using ConvTranspose3d = ConvTransposeNd<3>;

/// What the statistics of a `ChannelNorm` are taken over.
enum class NormOver : std::uint8_t { batch, instance };

/// `batch_norm` or `instance_norm`, by the running statistics if there are some and the layer is
/// not in training mode. BatchNorm1d also takes [batch, channels], and an instance norm takes x
/// without a batch axis.
///
/// Parameters, if `affine`: weight [channels] of ones, and bias of zeros. Buffers, if
/// `track_running_stats`: running_mean and running_var, which are always float32 since a half would
/// lose their small steps, and the int32 num_batches_tracked.
template <NormOver over, int N>
class TENSLET_API ChannelNorm : public Module {
 public:
  struct Options {
    std::int64_t channels = 0;
    float eps = 1e-5F;
    /// Without one, a batch norm keeps the plain mean of all batches' statistics, and an instance
    /// norm leaves them as they are.
    std::optional<float> momentum = 0.1F;
    bool affine = over == NormOver::batch;
    bool track_running_stats = over == NormOver::batch;

    bool operator==(const Options&) const = default;
  };

  explicit ChannelNorm(const Options& options, const Init& init = {});

  Tensor operator()(const Tensor& x) const;

  Options options() const { return options_.get(); }
  void set_options(const Options& options) const;
  /// These throw ArgumentError if the layer has no such tensor.
  const Tensor& weight() const { return *weight_; }
  const Tensor& bias() const { return *bias_; }
  const Tensor& running_mean() const { return *running_mean_; }
  const Tensor& running_var() const { return *running_var_; }

 private:
  Watched<Options> options_;
  Parameter weight_ = parameter("weight");
  Parameter bias_ = parameter("bias");
  Parameter running_mean_ = parameter("running_mean");
  Parameter running_var_ = parameter("running_var");
  Parameter batches_ = parameter("num_batches_tracked");
};

using BatchNorm1d = ChannelNorm<NormOver::batch, 1>;
using BatchNorm2d = ChannelNorm<NormOver::batch, 2>;
using BatchNorm3d = ChannelNorm<NormOver::batch, 3>;
using InstanceNorm1d = ChannelNorm<NormOver::instance, 1>;
using InstanceNorm2d = ChannelNorm<NormOver::instance, 2>;
using InstanceNorm3d = ChannelNorm<NormOver::instance, 3>;

/// Parameters, if `affine`: weight [channels] of ones, and bias of zeros.
class TENSLET_API GroupNorm : public Module {
 public:
  struct Options {
    /// Divides `channels`.
    std::int64_t groups = 0;
    std::int64_t channels = 0;
    float eps = 1e-5F;
    bool affine = true;

    bool operator==(const Options&) const = default;
  };

  explicit GroupNorm(const Options& options, const Init& init = {});

  Tensor operator()(const Tensor& x) const;

  Options options() const { return options_.get(); }
  void set_options(const Options& options) const;
  const std::optional<Tensor>& weight() const { return weight_.get(); }
  const std::optional<Tensor>& bias() const { return bias_.get(); }

 private:
  Watched<Options> options_;
  Parameter weight_ = parameter("weight");
  Parameter bias_ = parameter("bias");
};

}  // namespace tenslet::nn
