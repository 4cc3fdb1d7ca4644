#include "graph/merge.hpp"

#include <algorithm>
#include <utility>

#include "graph/passes.hpp"

namespace tenslet::graph {
namespace {

/// Bounds the time that a kernel takes to compile. Few real chains come near it.
constexpr std::size_t max_instructions = 256;

/// Emits a read of `ref`, which becomes an input of the node unless it is one already.
ir::Value load(Node& node, const Ref& ref) {
  // An epilogue's input 0, the product, stands for a node's first two inputs.
  const int shift = has_epilogue(node) ? 1 : 0;
  const auto found = std::find(node.inputs.begin() + (shift == 1 ? 2 : 0), node.inputs.end(), ref);
  const int number = static_cast<int>(found - node.inputs.begin()) - shift;
  if (found == node.inputs.end()) node.inputs.push_back(ref);
  return node.expression()->input(number, ir::type_of(ref.layout.dtype));
}

/// A temporary passes on its f32 value. What the caller can see passes on as it is stored, so that
/// `isfinite(y)` agrees with a float16 `y` that is returned too.
ir::Value value_of_output(const Graph& graph, Node& node, std::size_t output) {
  ir::Expr& expr = *node.expression();
  const ir::Value value = expr.results[output];
  const Ref& ref = node.outputs[output];
  if (graph.buffers[ref.buffer].kind == Buffer::Kind::temporary) return value;
  if (ref.layout.dtype == float16) return expr.apply(ir::Op::round_f16, value);
  if (ref.layout.dtype == bfloat16) return expr.apply(ir::Op::round_bf16, value);
  return value;
}

/// The value that `ref` holds once `node` has run. There is none if the node writes it in part or
/// in another order, since an element could then depend on any other, or if it writes FP8, to
/// which only a store rounds.
std::optional<ir::Value> value_after(const Graph& graph, Node& node, const Ref& ref) {
  for (std::size_t at = 0; at < node.outputs.size(); ++at) {
    const Overlap overlap = graph.overlap(node.outputs[at], ref);
    if (overlap == Overlap::none) continue;
    if (overlap == Overlap::partial || is_fp8(ref.layout.dtype)) return std::nullopt;
    return value_of_output(graph, node, at);
  }
  return load(node, ref);
}

/// Emits the code of `from` into `into`, reading the values `inputs`. Returns its results.
std::vector<ir::Value> append_code(Node& into, Node& from, const std::vector<ir::Value>& inputs) {
  const auto first_scalar = static_cast<ir::Word>(into.scalars.size());
  into.scalars.insert(into.scalars.end(), from.scalars.begin(), from.scalars.end());

  std::vector<ir::Value> renamed;
  for (ir::Instruction instruction : from.expression()->code) {
    if (instruction.op == ir::Op::input) {
      renamed.push_back(inputs[instruction.immediate]);
      continue;
    }
    if (instruction.op == ir::Op::scalar) instruction.immediate += first_scalar;
    for (int at = 0; at < ir::arity(instruction.op); ++at) {
      instruction.arguments[at] = renamed[instruction.arguments[at]];
    }
    renamed.push_back(into.expression()->emit(instruction));
  }
  std::vector<ir::Value> results = from.expression()->results;
  for (ir::Value& result : results) result = renamed[result];
  return results;
}

/// The two inputs that a Map adds, if it does nothing else.
std::optional<std::pair<Ref, Ref>> addends_of(Node& map) {
  const ir::Expr& body = *map.expression();
  const ir::Instruction& sum = body.code[body.results.front()];
  if (body.results.size() != 1 || sum.op != ir::Op::add) return std::nullopt;
  const ir::Instruction& a = body.code[sum.arguments[0]];
  const ir::Instruction& b = body.code[sum.arguments[1]];
  if (a.op != ir::Op::input || b.op != ir::Op::input) return std::nullopt;
  return std::pair(map.inputs[a.immediate], map.inputs[b.immediate]);
}

}  // namespace

/// A Copy between equal halves is a Map that keeps the payload of a NaN, which arithmetic need not.
bool is_elementwise(const Node& node) {
  if (!node.is<ir::Copy>()) return node.is<ir::Map>();
  const DType dtype = node.inputs.front().layout.dtype;
  return is_arithmetic(dtype) && dtype == node.outputs.front().layout.dtype;
}

Node with_copy_as_map(Node node) {
  if (node.is<ir::Copy>()) {
    node.primitive = ir::Map{ir::Expr::identity(ir::type_of(node.inputs.front().layout.dtype))};
  }
  return node;
}

std::optional<Node> merge_expressions(const Graph& graph, Pair pair) {
  Node& fused = pair.producer;
  Node& consumer = pair.consumer;
  ir::Expr& expr = *fused.expression();
  if (expr.code.size() + consumer.expression()->code.size() > max_instructions) return std::nullopt;

  std::vector<ir::Value> inputs;
  for (const Ref& input : consumer.inputs) {
    const std::optional<ir::Value> value = value_after(graph, fused, input);
    if (!value) return std::nullopt;
    inputs.push_back(*value);
  }
  std::vector<ir::Value> results = append_code(fused, consumer, inputs);
  std::vector<Ref> outputs = consumer.outputs;
  for (std::size_t at = 0; at < fused.outputs.size(); ++at) {
    const auto overwrites = [&](const Ref& output) {
      return graph.overlap(output, fused.outputs[at]) == Overlap::same;
    };
    if (!pair.is_kept[at] || std::ranges::any_of(consumer.outputs, overwrites)) continue;
    outputs.push_back(fused.outputs[at]);
    results.push_back(expr.results[at]);
  }
  fused.outputs = std::move(outputs);
  expr.results = std::move(results);
  drop_dead_code(fused);

  if (has_epilogue(fused) && (expr.uses_position() || expr.uses_i64())) return std::nullopt;
  if (const auto* reduce = std::get_if<ir::Reduce>(&consumer.primitive)) {
    if (fused.outputs.size() != 1 || fused.inputs.empty()) return std::nullopt;
    fused.primitive = ir::Reduce{reduce->kind, reduce->axes, std::move(expr)};
  }
  return std::move(fused);
}

std::optional<Node> merge_residual(const Graph& graph, Pair pair) {
  Node& fused = pair.consumer;
  auto& norm = std::get<ir::Norm>(fused.primitive);
  const std::optional<std::pair<Ref, Ref>> addends = addends_of(pair.producer);
  if (!addends || norm.has_residual) return std::nullopt;

  const Ref& sum = pair.producer.outputs.front();
  for (std::size_t at = 0; at < fused.inputs.size(); ++at) {
    const Overlap wanted = at == 0 ? Overlap::same : Overlap::none;
    if (graph.overlap(fused.inputs[at], sum) != wanted) return std::nullopt;
  }
  norm.has_residual = true;
  fused.inputs.front() = addends->first;
  fused.inputs.insert(fused.inputs.begin() + 1, addends->second);
  if (pair.is_kept.front()) fused.outputs.push_back(sum);
  return std::move(fused);
}

std::optional<Node> merge_quantize(const Graph& /*graph*/, Pair pair) {
  Node& fused = pair.producer;
  const ir::Norm norm = std::get<ir::Norm>(fused.primitive);
  if (norm.has_residual || std::get<ir::Quantize>(pair.consumer.primitive).norm)
    return std::nullopt;

  if (pair.is_kept.front()) pair.consumer.outputs.push_back(fused.outputs.front());
  fused.primitive = ir::Quantize{norm};
  fused.outputs = std::move(pair.consumer.outputs);
  return std::move(fused);
}

}  // namespace tenslet::graph
