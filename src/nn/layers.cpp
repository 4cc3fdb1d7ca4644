// The layers that are one operation each.
#include <cmath>

#include <tenslet/nn.hpp>

#include "nn/initial.hpp"
#include "ops/random.hpp"

namespace tenslet::nn {
namespace {

void require_norm_options(std::string_view module, std::int64_t width, float eps) {
  require_positive(module, "width", width);
  require(std::isfinite(eps) && eps >= 0, "{}: eps must be finite and not negative, but is {}",
          module, eps);
}

Projection add_initial_projection(Module& layer, const Linear::Options& options, const Init& init) {
  require_positive("Linear", "in", options.in);
  require_positive("Linear", "out", options.out);
  const double bound = 1 / std::sqrt(static_cast<double>(options.in));
  const Tensor weight = initial_uniform({options.out, options.in}, bound, init);
  if (!options.bias) return layer.add_projection("", weight);
  return layer.add_projection("", weight, initial_uniform({options.out}, bound, init));
}

}  // namespace

Linear::Linear(const Options& options, const Init& init)
    : projection_(add_initial_projection(*this, options, init)) {}

Linear::Linear(const Tensor& weight, const std::optional<Tensor>& bias)
    : projection_(add_projection("", weight, bias)) {}

Linear Linear::from(const Tensor& weight, const std::optional<Tensor>& bias) {
  require(weight.rank() == 2, "Linear: weight must be [out, in], but is {}", weight.shape());
  if (bias) {
    require(bias->shape() == Shape{weight.size(0)},
            "Linear: weight {} needs a bias [{}], but got {}", weight.shape(), weight.size(0),
            bias->shape());
  }
  return {weight, bias};
}

Tensor Linear::operator()(const Tensor& x) const { return projection_(x); }

LayerNorm::LayerNorm(const Options& options, const Init& init) : eps_(options.eps) {
  require_norm_options("LayerNorm", options.width, options.eps);
  weight_ = add_parameter("weight", initial_constant({options.width}, 1, init));
  if (options.bias) bias_ = add_parameter("bias", initial_constant({options.width}, 0, init));
}

Tensor LayerNorm::operator()(const Tensor& x) const { return layer_norm(x, weight_, bias_, eps_); }

RMSNorm::RMSNorm(const Options& options, const Init& init) : eps_(options.eps) {
  require_norm_options("RMSNorm", options.width, options.eps);
  weight_ = add_parameter("weight", initial_constant({options.width}, 1, init));
}

Tensor RMSNorm::operator()(const Tensor& x) const { return rms_norm(x, weight_, eps_); }

Embedding::Embedding(const Options& options, const Init& init) {
  require_positive("Embedding", "count", options.count);
  require_positive("Embedding", "width", options.width);
  weight_ = add_parameter("weight", initial_normal({options.count, options.width}, init));
}

Tensor Embedding::operator()(const Tensor& ids) const { return embedding(ids, weight_); }

Dropout::Dropout(double p) : p_(p) { ops::require_dropout("Dropout", p); }

Tensor Dropout::operator()(const Tensor& x) const {
  return dropout(x, p_, p_ > 0 && is_training());
}

}  // namespace tenslet::nn
