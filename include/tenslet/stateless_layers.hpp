// Activations, losses and changes of shape as modules. Each takes its function's arguments.
#pragma once

#include <cstdint>
#include <optional>

#include <tenslet/activations.hpp>
#include <tenslet/losses.hpp>
#include <tenslet/math.hpp>
#include <tenslet/shaping.hpp>
#include <tenslet/stateless.hpp>

namespace tenslet::nn {

struct Identity : Module {
  Tensor operator()(const Tensor& x) const { return x; }
};

using ReLU = Stateless<relu>;
using ReLU6 = Stateless<relu6>;
using SiLU = Stateless<silu>;
using Sigmoid = Stateless<sigmoid>;
using Tanh = Stateless<tanh>;
using LogSigmoid = Stateless<logsigmoid>;
using Mish = Stateless<mish>;
using SELU = Stateless<selu>;
using Softsign = Stateless<softsign>;
using Tanhshrink = Stateless<tanhshrink>;
using Hardsigmoid = Stateless<hardsigmoid>;
using Hardswish = Stateless<hardswish>;
using Threshold = Stateless<threshold, double, double>;
using Unflatten = Stateless<unflatten, int, Shape>;

struct Flatten : Stateless<flatten, int, int> {
  explicit Flatten(int start_axis = 1, int end_axis = -1) : Stateless(start_axis, end_axis) {}
};
struct GELU : Stateless<gelu, Approximate> {
  explicit GELU(Approximate approximate = Approximate::none) : Stateless(approximate) {}
};
struct ELU : Stateless<elu, double> {
  explicit ELU(double alpha = 1) : Stateless(alpha) {}
};
struct CELU : Stateless<celu, double> {
  explicit CELU(double alpha = 1) : Stateless(alpha) {}
};
struct LeakyReLU : Stateless<leaky_relu, double> {
  explicit LeakyReLU(double negative_slope = 0.01) : Stateless(negative_slope) {}
};
struct Softplus : Stateless<softplus, double, double> {
  explicit Softplus(double beta = 1, double limit = 20) : Stateless(beta, limit) {}
};
struct Hardtanh : Stateless<hardtanh, double, double> {
  explicit Hardtanh(double min_val = -1, double max_val = 1) : Stateless(min_val, max_val) {}
};
struct Hardshrink : Stateless<hardshrink, double> {
  explicit Hardshrink(double lambd = 0.5) : Stateless(lambd) {}
};
struct Softshrink : Stateless<softshrink, double> {
  explicit Softshrink(double lambd = 0.5) : Stateless(lambd) {}
};
struct GLU : Stateless<glu, int> {
  explicit GLU(int axis = -1) : Stateless(axis) {}
};
struct Softmax : Stateless<softmax, int> {
  explicit Softmax(int axis = -1) : Stateless(axis) {}
};
struct LogSoftmax : Stateless<log_softmax, int> {
  explicit LogSoftmax(int axis = -1) : Stateless(axis) {}
};
struct Softmin : Stateless<softmin, int> {
  explicit Softmin(int axis = -1) : Stateless(axis) {}
};
struct CosineSimilarity : Stateless<cosine_similarity, int, double> {
  explicit CosineSimilarity(int axis = 1, double eps = 1e-8) : Stateless(axis, eps) {}
};
struct MSELoss : Stateless<mse_loss, Reduction> {
  explicit MSELoss(Reduction reduction = Reduction::mean) : Stateless(reduction) {}
};
struct L1Loss : Stateless<l1_loss, Reduction> {
  explicit L1Loss(Reduction reduction = Reduction::mean) : Stateless(reduction) {}
};
struct SmoothL1Loss : Stateless<smooth_l1_loss, Reduction, double> {
  explicit SmoothL1Loss(Reduction reduction = Reduction::mean, double beta = 1)
      : Stateless(reduction, beta) {}
};
struct HuberLoss : Stateless<huber_loss, Reduction, double> {
  explicit HuberLoss(Reduction reduction = Reduction::mean, double delta = 1)
      : Stateless(reduction, delta) {}
};

/// A loss whose options may hold a `weight` and a `pos_weight`, which become buffers.
template <auto function, class Options>
class TENSLET_API WeightedLoss : public Module {
 public:
  explicit WeightedLoss(const Options& options = {}) : options_(options) {
    for_each_weight(options_, [&](const char* name, std::optional<Tensor>& weight) {
      if (weight) add_buffer(name, *weight);
      weight.reset();
    });
  }

  Tensor operator()(const Tensor& x, const Tensor& target) const {
    Options options = options_;
    for_each_weight(options, [&](const char* name, std::optional<Tensor>& weight) {
      if (const Tensor buffer = find_buffer(name); buffer.defined()) weight = buffer;
    });
    return function(x, target, options);
  }

  WeightedLoss rebuild() const { return WeightedLoss(options_); }

 private:
  template <class Visit>
  static void for_each_weight(Options& options, const Visit& visit) {
    if constexpr (requires { options.weight; }) visit("weight", options.weight);
    if constexpr (requires { options.pos_weight; }) visit("pos_weight", options.pos_weight);
  }

  Options options_;
};

using CrossEntropyLoss = WeightedLoss<cross_entropy, CrossEntropyOptions>;
using NLLLoss = WeightedLoss<nll_loss, NllLossOptions>;
using KLDivLoss = WeightedLoss<kl_div, KlDivOptions>;
using BCELoss = WeightedLoss<binary_cross_entropy, BinaryCrossEntropyOptions>;
using BCEWithLogitsLoss =
    WeightedLoss<binary_cross_entropy_with_logits, BinaryCrossEntropyWithLogitsOptions>;

/// The one activation with a parameter: weight [num_parameters], which starts at `init`.
class TENSLET_API PReLU : public Module {
 public:
  struct Options {
    std::int64_t num_parameters = 1;
    double init = 0.25;
  };

  PReLU() : PReLU(Options()) {}
  explicit PReLU(const Options& options, const Init& init = {});

  Tensor operator()(const Tensor& x) const;

  Options options() const { return {.num_parameters = weight().numel()}; }
  const Tensor& weight() const { return *weight_; }

 private:
  Parameter weight_ = parameter("weight");
};

}  // namespace tenslet::nn
