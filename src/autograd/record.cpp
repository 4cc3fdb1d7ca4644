// How operations, and functions of the user's, come by their rules.
#include "autograd/record.hpp"

#include <algorithm>
#include <utility>

#include "autograd/arithmetic.hpp"
#include "base/check.hpp"
#include "runtime/overlap.hpp"
#include "tensor/checkpoint.hpp"

namespace tenslet::autograd {
namespace {

std::shared_ptr<Node> make_node(std::string_view operation, const Tensors& inputs,
                                const Tensors& saved, Rule rule) {
  require(rule != nullptr, "record: {} has no rule", operation);
  auto node = std::make_shared<Node>(operation);
  node->inputs.reserve(inputs.size());
  for (const Tensor& input : inputs) node->inputs.push_back(edge_to(input));
  Checkpoint::save(*node, saved);
  node->rule = std::move(rule);
  return node;
}

bool can_have_gradient(const Tensor& tensor) {
  return tensor.defined() && is_float(tensor.dtype());
}

/// A new handle that can be a base. It has elements of its own if it would otherwise share them
/// with `others`, whose histories would miss a write to it.
Tensor as_result(const Tensor& output, const Tensors& others) {
  if (!can_have_gradient(output)) return output;
  const runtime::View& view = view_of(output);
  const bool is_shared = std::ranges::any_of(others, [&](const Tensor& other) {
    return other.defined() && view_of(other).storage == view.storage;
  });
  const Tensor result = output.detach();
  return is_shared || runtime::overlaps_itself(view.layout) ? result.clone() : result;
}

/// The recorded inputs, and the saved tensors, are the function's inputs and then its outputs. An
/// output has a history if `forward` closes over something that needs a gradient.
void run_custom(const CustomBackward& function, std::size_t input_count, std::size_t output_count,
                Backward& backward) {
  Tensors inputs;
  Tensors outputs;
  Tensors gradients;
  for (std::size_t at = 0; at < input_count; ++at) inputs.push_back(backward.saved(at));
  for (std::size_t at = 0; at < output_count; ++at) {
    const Tensor& output = outputs.emplace_back(backward.saved(input_count + at));
    Tensor& gradient = gradients.emplace_back(backward.gradient(at));
    if (gradient.defined() || !can_have_gradient(output)) continue;
    gradient = empty(output.shape(), output.dtype(), output.device());
    fill(gradient, 0);
  }
  const std::vector<Saved> borrowed(gradients.begin(), gradients.end());
  const Tensors terms = function(inputs, outputs, gradients);
  require(
      std::ranges::none_of(borrowed, &Saved::has_changed),
      "custom_gradient: backward wrote to a gradient that it was given, which others may share; "
      "write to a clone");
  require(terms.size() == input_count,
          "custom_gradient: backward must return a gradient for each of {} inputs, but returned {}",
          input_count, terms.size());
  for (std::size_t at = 0; at < input_count; ++at) {
    if (!terms[at].defined()) continue;
    require(inputs[at].defined(),
            "custom_gradient: backward returned a gradient for input {}, which is no tensor", at);
    require(terms[at].shape() == inputs[at].shape(),
            "custom_gradient: backward must return a gradient {} for input {}, but returned {}",
            inputs[at].shape(), at, terms[at].shape());
    backward.add(at, terms[at].detach());
  }
  for (std::size_t at = 0; at < output_count; ++at) backward.add(input_count + at, gradients[at]);
}

Tensors call_custom(const CustomForward& forward, const std::shared_ptr<const CustomBackward>& rule,
                    const Tensors& inputs) {
  const std::vector<Saved> before(inputs.begin(), inputs.end());
  Tensors detached(inputs.size());
  std::ranges::transform(before, detached.begin(), &Saved::tensor);
  Tensors outputs = forward(detached);
  require(std::ranges::none_of(before, &Saved::has_changed),
          "custom_gradient: forward wrote to one of its inputs; write to a clone");

  Tensors sources = inputs;
  sources.insert(sources.end(), outputs.begin(), outputs.end());
  if (std::ranges::none_of(sources, [](const Tensor& source) { return needs(source); }))
    return outputs;
  Tensors saved = inputs;
  for (Tensor& output : outputs) {
    output = as_result(output, saved);
    saved.push_back(output);
  }
  record("custom_gradient", outputs, sources, saved,
         [rule, taken = inputs.size(), given = outputs.size()](Backward& backward) {
           run_custom(*rule, taken, given, backward);
         });
  return outputs;
}

}  // namespace

void record(std::string_view operation, const Tensor& result, const Tensors& inputs,
            const Tensors& saved, Rule rule) {
  set_history(result, make_node(operation, inputs, saved, std::move(rule)));
}

void record(std::string_view operation, const Tensors& results, const Tensors& inputs,
            const Tensors& saved, Rule rule) {
  const std::shared_ptr<Node> node = make_node(operation, inputs, saved, std::move(rule));
  node->results.resize(results.size());
  for (std::size_t at = 0; at < results.size(); ++at) {
    if (can_have_gradient(results[at])) set_history(results[at], node, at);
  }
}

}  // namespace tenslet::autograd

namespace tenslet {

CustomForward custom_gradient(CustomForward forward, CustomBackward backward) {
  require(forward && backward, "custom_gradient: needs both a forward and a backward function");
  return [forward = std::move(forward),
          rule = std::make_shared<const CustomBackward>(std::move(backward))](
             const Tensors& inputs) { return autograd::call_custom(forward, rule, inputs); };
}

}  // namespace tenslet
