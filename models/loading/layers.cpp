#include "loading/layers.hpp"

#include <algorithm>

#include <tenslet/convolution_layers.hpp>
#include <tenslet/models/transformer.hpp>

#include "fail.hpp"

namespace tenslet::models {
namespace {

/// The options that a layer's result depends on, and that its parameters' shapes do not show.
std::vector<double> hidden_options(const nn::Module* layer) {
  const auto as_numbers = [](auto... values) {
    return std::vector{static_cast<double>(values)...};
  };
  if (const auto* linear = dynamic_cast<const nn::Linear*>(layer)) {
    return as_numbers(linear->projection().order() == nn::Projection::Order::in_out);
  }
  if (const auto* norm = dynamic_cast<const nn::LayerNorm*>(layer)) return {norm->options().eps};
  if (const auto* norm = dynamic_cast<const nn::RMSNorm*>(layer)) return {norm->options().eps};
  if (const auto* norm = dynamic_cast<const ZeroCentredRMSNorm*>(layer)) return {norm->eps()};
  if (const auto* norm = dynamic_cast<const nn::BatchNorm2d*>(layer)) return {norm->options().eps};
  if (const auto* convolution = dynamic_cast<const nn::Conv1d*>(layer)) {
    const nn::Conv1d::Options options = convolution->options();
    return as_numbers(options.stride, options.padding, options.dilation, options.padding_mode,
                      options.same_padding);
  }
  if (const auto* convolution = dynamic_cast<const nn::Conv2d*>(layer)) {
    const nn::Conv2d::Options options = convolution->options();
    return as_numbers(options.stride.height, options.stride.width, options.padding.height,
                      options.padding.width, options.dilation.height, options.dilation.width,
                      options.padding_mode, options.same_padding);
  }
  if (const auto* attention = dynamic_cast<const SelfAttention*>(layer)) {
    const BlockOptions& options = attention->options();
    return as_numbers(options.heads, options.causal, options.window.value_or(0),
                      options.scale.value_or(0));
  }
  if (const auto* attention = dynamic_cast<const CrossAttention*>(layer)) {
    return as_numbers(attention->options().heads);
  }
  if (const auto* mlp = dynamic_cast<const Mlp*>(layer)) {
    return as_numbers(mlp->options().activation, mlp->options().gated);
  }
  if (const auto* block = dynamic_cast<const TransformerBlock*>(layer)) {
    const BlockOptions& options = block->options();
    return as_numbers(options.norm_first, options.activation, options.gated);
  }
  return {};
}

}  // namespace

Descendants descendants_of(const nn::Module& module, const std::string& prefix) {
  Descendants found;
  for (const std::string& name : module.member_names()) {
    if (const std::shared_ptr<nn::Module> child = module.find_module(name)) {
      found.emplace(prefix + name, child);
      found.merge(descendants_of(*child, prefix + name + "."));
    }
  }
  return found;
}

Layers layers_of(const nn::Module& network) {
  Layers layers;
  for (const auto& [name, child] : descendants_of(network)) {
    const nn::Module& layer = *child;
    layers.emplace(name, Layers::mapped_type(typeid(layer), hidden_options(&layer)));
  }
  return layers;
}

void require_layers(const nn::Module& network, const Layers& expected) {
  const Layers layers = layers_of(network);
  const auto [is, was] = std::ranges::mismatch(layers, expected);
  if (is == layers.end() && was == expected.end()) return;
  const bool is_new = was == expected.end() || (is != layers.end() && is->first < was->first);
  fail<UnsupportedError>(
      "save: config.json cannot describe the model as it now is, so save its state_dict instead: "
      "{} has another type or other options than the configuration gives it",
      is_new ? is->first : was->first);
}

}  // namespace tenslet::models
