// The layers that are one operation each.
#include <cmath>

#include <tenslet/nn.hpp>

#include "nn/initial.hpp"
#include "ops/random.hpp"

namespace tenslet::nn {
namespace {

void require_norm_options(std::string_view module, std::int64_t width, float eps) {
  require_positive(module, "width", width);
  require_eps(module, eps);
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

Linear::Linear(const Tensor& weight, const std::optional<Tensor>& bias, Projection::Order order)
    : projection_(add_projection("", weight, bias, order)) {}

Linear Linear::from(const Tensor& weight, const std::optional<Tensor>& bias,
                    Projection::Order order) {
  require(weight.rank() == 2, "Linear: weight must be [out, in], but is {}", weight.shape());
  const std::int64_t out = weight.size(order == Projection::Order::in_out ? 1 : 0);
  if (bias) {
    require(bias->shape() == Shape{out}, "Linear: weight {} needs a bias [{}], but got {}",
            weight.shape(), out, bias->shape());
  }
  return {weight, bias, order};
}

Linear::Options Linear::options() const {
  const Shape shape = projection_.shape();
  return {.in = shape[1], .out = shape[0], .bias = bias().has_value()};
}

Tensor Linear::operator()(const Tensor& x) const { return projection_(x); }

LayerNorm::LayerNorm(const Options& options, const Init& init) : options_(options) {
  require_norm_options("LayerNorm", options.width, options.eps);
  add_parameter("weight", initial_constant({options.width}, 1, init));
  if (options.bias) add_parameter("bias", initial_constant({options.width}, 0, init));
}

void LayerNorm::set_options(const Options& options) const {
  const Options now = options_.get();
  require_same("LayerNorm", "width", now.width, options.width);
  require_same("LayerNorm", "bias", now.bias, options.bias);
  require_eps("LayerNorm", options.eps);
  options_.set(options);
}

Tensor LayerNorm::operator()(const Tensor& x) const {
  return layer_norm(x, weight_.get(), bias(), options().eps);
}

RMSNorm::RMSNorm(const Options& options, const Init& init) : options_(options) {
  require_norm_options("RMSNorm", options.width, options.eps);
  add_parameter("weight", initial_constant({options.width}, 1, init));
}

void RMSNorm::set_options(const Options& options) const {
  require_same("RMSNorm", "width", options_.get().width, options.width);
  require_eps("RMSNorm", options.eps);
  options_.set(options);
}

Tensor RMSNorm::operator()(const Tensor& x) const {
  return rms_norm(x, weight_.get(), options().eps);
}

Embedding::Embedding(const Options& options, const Init& init) {
  require_positive("Embedding", "count", options.count);
  require_positive("Embedding", "width", options.width);
  add_parameter("weight", initial_normal({options.count, options.width}, init));
}

Tensor Embedding::operator()(const Tensor& ids) const { return embedding(ids, weight()); }

Dropout::Dropout(double p) : p_(p) { ops::require_dropout("Dropout", p); }

void Dropout::set_p(double p) const {
  ops::require_dropout("Dropout", p);
  p_.set(p);
}

Tensor Dropout::operator()(const Tensor& x) const {
  const double p = p_.get();
  return dropout(x, p, p > 0 && is_training());
}

}  // namespace tenslet::nn
