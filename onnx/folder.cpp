#include "folder.hpp"

#include <tenslet/eager.hpp>

#include "key.hpp"

namespace tenslet::onnx {
namespace {

constexpr Device host(DeviceKind::cpu);

/// Exporters compute such numbers as attention's scale in float64, which Tenslet only stores.
std::optional<Values> run_on_host(const Node& node, Values inputs) {
  bool has_float64 = false;
  for (Value& input : inputs) {
    if (node.op->kind > Kind::search || !input.array || input.dtype != float64) continue;
    input = input.on(host).to(float32);
    has_float64 = true;
  }
  Values arrays;
  for (const Tensor& result : Call(node, std::move(inputs), host).run()) {
    if (!result.defined()) {
      arrays.emplace_back();
      continue;
    }
    if (result.numel() > max_folded_elements) return {};
    const bool is_narrowed = has_float64 && result.dtype() == float32;
    arrays.emplace_back(Array::of(is_narrowed ? result.to(float64) : result));
  }
  return arrays;
}

}  // namespace

std::optional<Values> ConstantFolder::fold(const Node& node, const Values& inputs) {
  std::string key = key_of(node);
  for (std::size_t at = 0; at < inputs.size(); ++at) {
    const Value& input = inputs[at];
    append_key(key, input.defined());
    append_key(key, input.dtype);
    append_key(key, input.shape);
    if (input.array && node.op->input(at) != Input::type) key += input.array->bytes;
  }
  if (const auto found = results_.find(key); found != results_.end()) return found->second;
  std::optional<Values> results;
  run_eagerly([&] { results = run_on_host(node, inputs); });
  return results_[std::move(key)] = std::move(results);
}

}  // namespace tenslet::onnx
