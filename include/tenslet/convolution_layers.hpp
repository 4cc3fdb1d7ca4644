// The layers of convolution.hpp. Their meaning, initial values and names are PyTorch's.
#pragma once

#include <cstdint>
#include <optional>

#include <tenslet/convolution.hpp>
#include <tenslet/export.hpp>
#include <tenslet/nn.hpp>

namespace tenslet::nn {

/// Parameters: weight [out, in / groups, rows, columns], stored channels-last, and bias [out]. Both
/// are uniform within one over the root of a filter's size.
class TENSLET_API Conv2d : public Module {
 public:
  struct Options {
    std::int64_t in = 0;
    std::int64_t out = 0;
    Size2d size = 0;
    Size2d stride = 1;
    Size2d padding = 0;
    Size2d dilation = 1;
    std::int64_t groups = 1;
    bool bias = true;

    bool operator==(const Options&) const = default;
  };

  explicit Conv2d(const Options& options, const Init& init = {});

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

/// As Conv2d, with a weight [out, in / groups, size].
class TENSLET_API Conv1d : public Module {
 public:
  struct Options {
    std::int64_t in = 0;
    std::int64_t out = 0;
    std::int64_t size = 0;
    std::int64_t stride = 1;
    std::int64_t padding = 0;
    std::int64_t dilation = 1;
    std::int64_t groups = 1;
    bool bias = true;

    bool operator==(const Options&) const = default;
  };

  explicit Conv1d(const Options& options, const Init& init = {});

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

/// `batch_norm` of images, frozen unless in training mode. Parameters: weight [channels] of ones,
/// and bias of zeros. Buffers: running_mean and running_var, which are always float32 since a half
/// would lose their small steps, and the int32 num_batches_tracked.
class TENSLET_API BatchNorm2d : public Module {
 public:
  struct Options {
    std::int64_t channels = 0;
    float eps = 1e-5F;
    float momentum = 0.1F;

    bool operator==(const Options&) const = default;
  };

  explicit BatchNorm2d(const Options& options, const Init& init = {});

  Tensor operator()(const Tensor& x) const;

  Options options() const { return options_.get(); }
  void set_options(const Options& options) const;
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

}  // namespace tenslet::nn
