// The global norm of gradients, and clipping by it.
#include <algorithm>
#include <utility>

#include <tenslet/ops.hpp>
#include <tenslet/optim.hpp>

#include "base/check.hpp"
#include "optim/state.hpp"
#include "runtime/execute.hpp"

namespace tenslet::optim {
namespace {

/// PyTorch's.
constexpr double clip_epsilon = 1e-6;

/// Puts tensors of one dtype side by side, where they share a launch.
void sort_by_dtype(List& tensors) { std::ranges::stable_sort(tensors, {}, &Tensor::dtype); }

/// Adds to `builder` the norm of all the gradients.
Norm global_norm(ForEachBuilder& builder, std::string_view operation, List gradients,
                 Device device) {
  if (gradients.empty()) return {builder.shared(zeros({}, float32, device)), builder.number(1)};
  sort_by_dtype(gradients);
  ForEachBuilder summing(operation);
  const Term gradient = summing.load(std::move(gradients));
  if (runtime::Context::of(device).backend().runs_for_each()) {
    const Tensor sums = sum(
        summing.sums({gradient * gradient, shrunken_square(gradient), grown_square(gradient)}), 1);
    const Term plain = builder.shared(sums.select(0, 0));
    const Term shrunken = builder.shared(sums.select(0, 1));
    return norm_from(plain, shrunken, builder.shared(sums.select(0, 2)));
  }
  // Each sum is a pass of its own here, so the first picks the one other that could be needed.
  const Tensor plain = sum(summing.sums({gradient * gradient}), 1);
  const Term square =
      where(is_finite(summing.shared(plain)), grown_square(gradient), shrunken_square(gradient));
  const Term rescaled = builder.shared(sum(summing.sums({square}), 1));
  return norm_from(builder.shared(plain), rescaled, rescaled);
}

List gradients_of(std::string_view operation, const List& parameters) {
  List gradients;
  for (const Tensor& parameter : distinct_parameters(operation, parameters)) {
    require(parameter.device() == parameters.front().device(),
            "{}: expected parameters on one device, but got {} and {}", operation,
            parameters.front().device(), parameter.device());
    Tensor gradient = parameter.grad();
    if (gradient.defined()) gradients.push_back(std::move(gradient));
  }
  return gradients;
}

Device device_of(const List& parameters) {
  return parameters.empty() ? default_device() : parameters.front().device();
}

}  // namespace

GradientScaling::GradientScaling(Device device) : scalars(empty({3}, float32, device)) {}

std::optional<Term> GradientScaling::is_taken(ForEachBuilder& builder) const {
  if (!is_finite.defined() && !index_fault.defined()) return std::nullopt;
  // A fault is at least 1.
  const TermOrNumber fault =
      index_fault.defined() ? TermOrNumber(builder.shared(index_fault)) : 0.0;
  return fault < (is_finite.defined() ? TermOrNumber(builder.shared(is_finite)) : 1.0);
}

GradientScaling measure(std::string_view operation, List gradients, Device device,
                        std::optional<double> max_norm, const Tensor& scale) {
  require(max_norm.value_or(0) >= 0, "{}: the largest norm cannot be {}", operation,
          max_norm.value_or(0));
  ForEachBuilder builder(operation);
  const auto [root, unit] = global_norm(builder, operation, std::move(gradients), device);
  Term norm = root * unit;
  Term factor = builder.number(1);

  GradientScaling scaling(device);
  scaling.norm = empty({}, float32, device);
  scaling.factor = scaling.scalars.select(0, 0);
  if (scale.defined()) {
    factor = factor / builder.shared(scale);
    norm = norm * factor;
    scaling.is_finite = scaling.scalars.select(0, 1);
    builder.store(builder.as_float(is_finite(norm)), {scaling.is_finite});
  }
  if (max_norm) factor = factor * minimum(*max_norm / (norm + clip_epsilon), 1);
  builder.store(norm, {scaling.norm});
  builder.store(factor, {scaling.factor});
  builder.run();
  return scaling;
}

Tensor grad_norm(const std::vector<Tensor>& parameters) {
  List gradients = gradients_of("grad_norm", parameters);
  return measure("grad_norm", std::move(gradients), device_of(parameters), {}, {}).norm;
}

Tensor clip_grad_norm(const std::vector<Tensor>& parameters, double max_norm) {
  constexpr std::string_view operation = "clip_grad_norm";
  List gradients = gradients_of(operation, parameters);
  const GradientScaling scaling =
      measure(operation, gradients, device_of(parameters), max_norm, {});
  if (gradients.empty()) return scaling.norm;
  require_apart(operation, gradients, "gradients", "give each parameter its own");
  sort_by_dtype(gradients);
  ForEachBuilder builder(operation);
  const Term gradient = builder.load(gradients);
  builder.store(gradient * builder.shared(scaling.factor), std::move(gradients));
  // Otherwise an error could leave only some of them clipped.
  runtime::Transaction transaction;
  builder.run();
  transaction.commit();
  return scaling.norm;
}

}  // namespace tenslet::optim
