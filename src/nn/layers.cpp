// The layers that are one operation each.
#include <cmath>

#include <tenslet/nn.hpp>
#include <tenslet/normalization.hpp>
#include <tenslet/stateless_layers.hpp>

#include "base/shape.hpp"
#include "nn/initial.hpp"
#include "ops/checks.hpp"
#include "ops/random.hpp"
#include "tensor/state.hpp"

namespace tenslet::nn {
namespace {

/// With both `width` and `normalized_shape`, whichever of them was given.
template <class Options>
Options completed(std::string_view module, Options options) {
  Shape& shape = options.normalized_shape;
  if (shape.empty()) shape = {options.width};
  for (const std::int64_t size : shape) require_positive(module, "width", size);
  check_shape(module, shape);
  require(options.width == 0 || options.width == element_count(shape),
          "{}: width is {}, but normalized_shape is {}; give only one", module, options.width,
          shape);
  options.width = element_count(shape);
  require_eps(module, options.eps);
  return options;
}

template <class Options>
void change_norm(std::string_view module, const Watched<Options>& watched, Options options) {
  const Options now = watched.get();
  if (options.width != 0) require_same(module, "width", now.width, options.width);
  options = completed(module, options);
  require_same(module, "normalized_shape", now.normalized_shape, options.normalized_shape);
  require_same(module, "elementwise_affine", now.elementwise_affine, options.elementwise_affine);
  watched.set(options);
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

LayerNorm::LayerNorm(const Options& options, const Init& init)
    : options_(completed("LayerNorm", options)) {
  if (!options.elementwise_affine) return;
  const Shape shape = options_.get().normalized_shape;
  add_parameter("weight", initial_constant(shape, 1, init));
  if (options.bias) add_parameter("bias", initial_constant(shape, 0, init));
}

void LayerNorm::set_options(const Options& options) const {
  require_same("LayerNorm", "bias", options_.get().bias, options.bias);
  change_norm("LayerNorm", options_, options);
}

Tensor LayerNorm::operator()(const Tensor& x) const {
  const Options now = options();
  // A weight for one axis checks x itself, and may have been replaced by one of another size.
  if (now.normalized_shape.size() == 1 && weight_.get())
    return layer_norm(x, weight(), bias(), now.eps);
  return layer_norm(x, now.normalized_shape, weight_.get(), bias(), now.eps);
}

RMSNorm::RMSNorm(const Options& options, const Init& init)
    : options_(completed("RMSNorm", options)) {
  if (!options.elementwise_affine) return;
  add_parameter("weight", initial_constant(options_.get().normalized_shape, 1, init));
}

void RMSNorm::set_options(const Options& options) const {
  change_norm("RMSNorm", options_, options);
}

Tensor RMSNorm::operator()(const Tensor& x) const {
  const Options now = options();
  if (now.normalized_shape.size() == 1 && weight_.get()) return rms_norm(x, weight(), now.eps);
  return rms_norm(x, now.normalized_shape, weight_.get(), now.eps);
}

Embedding::Embedding(const Options& options, const Init& init) : padding_idx_(std::nullopt) {
  require_positive("Embedding", "count", options.count);
  require_positive("Embedding", "width", options.width);
  const auto padding = ops::padding_row("Embedding", options.padding_idx, options.count);
  padding_idx_ = Watched(padding);
  const Tensor table = initial_normal({options.count, options.width}, init);
  if (padding && needs_filling(init))
    table.select(0, *padding).copy_(zeros({}, init.dtype, init.device));
  add_parameter("weight", table);
}

Embedding::Options Embedding::options() const {
  return {.count = weight().size(0), .width = weight().size(1), .padding_idx = padding_idx_.get()};
}

void Embedding::set_options(const Options& options) const {
  require_same("Embedding", "count", weight().size(0), options.count);
  require_same("Embedding", "width", weight().size(1), options.width);
  padding_idx_.set(ops::padding_row("Embedding", options.padding_idx, options.count));
}

Tensor Embedding::operator()(const Tensor& ids) const {
  return embedding(ids, weight(), padding_idx_.get());
}

PReLU::PReLU(const Options& options, const Init& init) {
  require_positive("PReLU", "num_parameters", options.num_parameters);
  add_parameter("weight", initial_constant({options.num_parameters}, options.init, init));
}

Tensor PReLU::operator()(const Tensor& x) const { return prelu(x, weight()); }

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
