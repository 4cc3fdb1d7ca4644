// Common subexpression elimination. Exporters write each constant anew where it is used, and repeat
// the same shape arithmetic in every layer.
#include <unordered_map>

#include "key.hpp"
#include "operators/operator.hpp"

namespace tenslet::onnx {
namespace {

/// Larger constants are seldom repeated, and are not worth reading to find out.
constexpr std::int64_t max_compared_elements = 16;

/// From a value that is dropped to the one that stands for it.
using Replacements = std::unordered_map<Id, Id>;

void replace(Ids& ids, const Replacements& replacements) {
  for (Id& id : ids) {
    if (const auto found = replacements.find(id); found != replacements.end()) id = found->second;
  }
}

/// Weights are left out, since two that are equal now may be trained apart.
Replacements equal_constants(const Program& program) {
  Replacements replacements;
  std::unordered_map<std::string, Id> firsts;
  for (const auto& [id, constant] : program.initializers) {
    if (constant.is_trainable || element_count(constant.shape) > max_compared_elements) continue;
    std::string key;
    append_key(key, constant.read());
    const auto [first, is_new] = firsts.try_emplace(std::move(key), id);
    if (!is_new) replacements[id] = first->second;
  }
  return replacements;
}

void simplify(Graph& graph, Replacements& replacements) {
  std::unordered_map<std::string, const Node*> firsts;
  for (Node& node : graph.nodes) {
    replace(node.inputs, replacements);
    for (const auto& entry : node.subgraphs) simplify(*entry.second, replacements);
    if (node.op->kind == Kind::random || node.op->kind == Kind::control) continue;
    std::string key = key_of(node);
    append_key(key, node.inputs);
    const Node* first = firsts.try_emplace(std::move(key), &node).first->second;
    const bool is_identity = node.op->name == "Identity" && node.outputs.size() == 1 &&
                             node.inputs.size() == 1 && node.inputs[0] != absent;
    if (!is_identity && first == &node) continue;
    for (std::size_t at = 0; at < node.outputs.size(); ++at) {
      if (node.outputs[at] == absent) continue;
      replacements[node.outputs[at]] = is_identity ? node.inputs[0] : first->outputs[at];
    }
  }
  replace(graph.outputs, replacements);
  graph.prune();
}

}  // namespace

std::string key_of(const Node& node) {
  std::string key;
  append_key(key, node.op->name);
  append_key(key, node.opset);
  append_key(key, node.outputs.size());
  for (const Id output : node.outputs) append_key(key, output == absent);
  append_key(key, node.attributes.size());
  for (const auto& [name, value] : node.attributes) {
    append_key(key, name);
    append_key(key, value->ints);
    append_key(key, value->floats);
    append_key(key, value->strings);
  }
  return key;
}

void eliminate_common_subexpressions(Program& program) {
  Replacements replacements = equal_constants(program);
  simplify(program.graph, replacements);
}

}  // namespace tenslet::onnx
