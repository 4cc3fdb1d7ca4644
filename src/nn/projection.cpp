// The product inside a linear layer, in floats, in FP8 or quantized.
#include "nn/projection.hpp"

#include <algorithm>
#include <cmath>

#include "base/check.hpp"
#include "ir/fp8.hpp"
#include "nn/members.hpp"
#include "ops/checks.hpp"
#include "runtime/overlap.hpp"

namespace tenslet::nn {
namespace {

constexpr DType format = float8_e4m3;

/// Rounding to E4M3 makes an input or a weight up to a sixteenth larger, which is 1.13 for their
/// product. The rest is for halves on the way.
constexpr double rounding_margin = 1.16;

/// A number that no output of weight [out, in] and bias exceeds, if their input is the norm's
/// result. That is z * gain + shift, where z has a length of at most sqrt(in), so by Cauchy and
/// Schwarz an output is at most sqrt(in) |gain * row| + sum |shift * row| + |bias|.
Tensor output_bound(const LayerNorm& norm, const Tensor& weight,
                    const std::optional<Tensor>& bias) {
  const Tensor gained = weight * norm.weight().to(float32);
  Tensor bounds = sqrt(sum(gained * gained, 1) * weight.size(1));
  if (const std::optional<Tensor>& shift = norm.bias()) bounds += sum(abs(weight * *shift), 1);
  if (bias) bounds += abs(*bias);
  return max(bounds);
}

}  // namespace

Tensor scaled_lora_b(const Tensor& b, const Tensor& scales) {
  return (b.unsqueeze(1) * scales.unsqueeze(2)).reshape({b.size(0), -1});
}

std::shared_ptr<Projection::State> Projection::State::make(Module& owner,
                                                           const std::string& prefix) {
  return std::make_shared<State>(
      State{.owner = owner.members_,
            .prefix = prefix,
            .weight = owner.parameter(prefix + "weight"),
            .bias = owner.parameter(prefix + "bias"),
            .weight_scale = owner.parameter(prefix + "weight_scale"),
            .input_scale = owner.parameter(prefix + "input_scale"),
            .lora_a = owner.parameter(prefix + lora_a_name),
            .lora_b = owner.parameter(prefix + lora_b_name),
            .lora_scale = owner.parameter(prefix + lora_scale_name),
            .lora_dropout = owner.parameter(prefix + lora_dropout_name)});
}

std::uint64_t Projection::State::revisions(const Source& promise) const {
  const State& previous = *promise.previous.state_;
  std::uint64_t total = 0;
  for (const Parameter* member : {&weight, &previous.weight, &previous.bias, &previous.lora_a}) {
    total += member->slot_->revision.get();
  }
  for (const auto& [name, slot] : promise.norm.members_->slots) total += slot->revision.get();
  return total;
}

const Projection::State::Source* Projection::State::bound() const {
  const bool holds = is_promised.get() && source && source->revisions == revisions(*source) &&
                     !source->previous.state_->lora_a.get();
  return holds ? &*source : nullptr;
}

Projection::State::Fp8 Projection::State::prepare_fp8() const {
  const Quantized rows = quantize(oriented(*weight), format, 1);
  // Without gaps, the rows keep their order in memory when they move to another device.
  Fp8 made{.weight = {oriented(rows.data.contiguous()).detach(), oriented(rows.scale).detach()}};
  if (const Source* promise = bound()) {
    const State& previous = *promise->previous.state_;
    const Tensor floats = previous.is_converted()
                              ? dequantize({*previous.weight, *previous.weight_scale})
                              : previous.weight->to(float32);
    const Tensor largest =
        output_bound(promise->norm, previous.oriented(floats), previous.bias.get());
    const double factor = rounding_margin * promise->gain / ir::fp8_limit(format);
    made.input_scale = maximum(largest * factor, ir::least_scale).detach();
  }
  return made;
}

const Tensor& Projection::weight() const { return *state_->weight; }

const std::optional<Tensor>& Projection::bias() const { return state_->bias.get(); }

Projection::Order Projection::order() const { return state_->order; }

Shape Projection::shape() const {
  if (state_->has_parts()) return state_->parts_shape;
  const Tensor& matrix = weight();
  require(matrix.rank() == 2, "linear: the weight must be a matrix, but is {}", matrix.shape());
  return state_->order == Order::in_out ? Shape{matrix.size(1), matrix.size(0)} : matrix.shape();
}

Tensor Projection::operator()(const Tensor& x) const { return part(x, 0, shape()[0]); }

Tensor Projection::State::base_product(const Tensor& x, std::int64_t first,
                                       std::int64_t last) const {
  if (has_parts()) return multiply_by_parts(x).slice(-1, first, last);
  const Tensor whole = oriented(*weight);
  // A bias of the wrong length is passed on as it is, to be refused.
  const auto rows_of = [&](const Tensor& tensor) {
    return first == 0 && last == whole.size(0) ? tensor : tensor.slice(0, first, last);
  };
  const Tensor rows = rows_of(whole);
  std::optional<Tensor> offsets = bias.get();
  if (offsets) offsets = rows_of(*offsets);
  if (!is_converted()) return linear(x, rows, offsets);

  ops::require_float("linear", "x", x.dtype());
  require(x.rank() > 0 && x.size(-1) == rows.size(1),
          "linear: weight {} needs x [..., {}], but got {}", rows.shape(), rows.size(1), x.shape());
  const std::optional<Tensor>& scale = input_scale.get();
  const Quantized input = scale && bound() != nullptr ? quantize_with_scale(x, *scale, format)
                                                      : quantize(x, format, -1);
  return scaled_linear(input, {rows, rows_of(oriented(*weight_scale))}, offsets, x.dtype());
}

Tensor Projection::State::adapter_input(const Tensor& x) const {
  const std::optional<Tensor>& p = lora_dropout.get();
  // Generation drops nothing, whatever the mode.
  if (!p || !is_grad_enabled()) return x;
  const std::shared_ptr<Module::Members> module = owner.lock();
  if (module == nullptr || !module->is_training.get()) return x;
  const Tensor is_kept = rand(x.shape(), float32, x.device()) >= *p;
  return where(is_kept, (x / (1 - *p)).to(x.dtype()), 0);
}

Tensor Projection::part(const Tensor& x, std::int64_t first, std::int64_t last) const {
  const State& state = *state_;
  Tensor y = state.base_product(x, first, last);
  const std::optional<Tensor>& a = state.lora_a.get();
  if (!a) return y;
  const Tensor b = scaled_lora_b(*state.lora_b, *state.lora_scale).slice(0, first, last);
  return y + linear(linear(state.adapter_input(x), a->to(x.dtype())), b.to(x.dtype()));
}

void Projection::bound_input(const LayerNorm& norm, const Projection& previous, double gain) const {
  const Shape first = previous.shape();
  const Shape second = shape();
  require(previous.state_ != state_ && norm.weight().shape() == Shape{first[1]} &&
              first[0] == second[1],
          "bound_input: expected a norm, and then another layer that leads to this one, but the "
          "norm has width {}, and the layers' [out, in] are {} and {}",
          norm.weight().size(0), first, second);
  require(std::isfinite(gain) && gain > 0,
          "bound_input: the gain must be finite and positive, but is {}", gain);
  State::Source promise{norm, previous, gain};
  promise.revisions = state_->revisions(promise);
  state_->source = promise;
  state_->is_promised.set(true);
}

void Projection::unbound_input() const { state_->is_promised.set(false); }

TiedWeights::TiedWeights(const Module& tree) {
  std::set<const Tensor*> seen;
  add(tree, seen);
}

void TiedWeights::add(const Module& module, std::set<const Tensor*>& seen) {
  for (const std::string& name : module.member_names()) {
    if (const std::shared_ptr<Module> child = module.find_module(name)) {
      add(*child, seen);
      continue;
    }
    // A layer that is registered twice is still one layer, whose tensors have one place each.
    const Tensor& tensor = *Module(module).parameter(name);
    if (seen.insert(&tensor).second) by_storage_.emplace(storage_of(tensor), tensor);
  }
}

bool TiedWeights::contains(const Tensor& weight) const {
  const auto [first, last] = by_storage_.equal_range(storage_of(weight));
  const auto meets = [&](const auto& entry) {
    const runtime::View& own = view_of(weight);
    const runtime::View& other = view_of(entry.second);
    return runtime::overlap(own.layout, other.layout, other.offset - own.offset) !=
           runtime::Overlap::none;
  };
  return std::count_if(first, last, meets) > 1;
}

}  // namespace tenslet::nn
