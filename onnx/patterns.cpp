// Exporters spell out attention, norms, GELU and RoPE in basic operators. A match replaces only its
// last node, so whatever else reads the others keeps them, and pruning drops the rest.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <set>
#include <unordered_map>

#include <tenslet/numerics.hpp>
#include <tenslet/quantized_weight.hpp>
#include <tenslet/shaping.hpp>

#include "operators/operator.hpp"

namespace tenslet::onnx {
namespace {

/// A tree of operators. With none it matches any value, or a constant if it has a number.
struct Pattern {
  Pattern() = default;
  Pattern(const char* capture) : name(capture) {}
  Pattern(double constant) : number(constant) {}

  /// A name that is used twice must match one value.
  std::string_view name;
  std::optional<double> number;
  std::string_view op;
  /// The operator's first inputs or, without an operator, alternatives in order of preference.
  std::vector<Pattern> parts;
};

using Patterns = std::initializer_list<Pattern>;

Pattern op(std::string_view name, Patterns inputs, std::string_view capture = {}) {
  Pattern pattern;
  pattern.op = name;
  pattern.parts = inputs;
  pattern.name = capture;
  return pattern;
}

Pattern either(Patterns alternatives, std::string_view capture = {}) {
  return op({}, alternatives, capture);
}

/// `name` of x and another input, or else x.
Pattern maybe(std::string_view name, const Pattern& x, const Pattern& other) {
  return either({op(name, {x, other}), x});
}

using Captures = std::map<std::string_view, Id>;
using Matches = std::vector<Captures>;

Id captured(const Captures& captures, std::string_view name) {
  return captures.contains(name) ? captures.at(name) : absent;
}

Node replacement(std::string_view name, const Captures& captures,
                 std::initializer_list<std::string_view> inputs) {
  Node node{.op = find_operator(name)};
  for (const std::string_view input : inputs) node.inputs.push_back(captured(captures, input));
  return node;
}

void set(Node& node, const std::string& name, AttributeProto value) {
  node.attributes[name] = std::make_shared<AttributeProto>(std::move(value));
}

Ints listed(const Node& node, std::string_view name) { return Call(node, {}, "cpu").ints(name); }

class Fuser {
 public:
  Fuser(Program& program, Graph& graph) : program_(program), graph_(graph) {}

  using Rewrite = std::optional<Node> (Fuser::*)(const Captures&) const;

  /// From the last node back, so that the longest match comes first.
  void apply(const Pattern& pattern, Rewrite rewrite) {
    producers_.clear();
    for (const Node& node : graph_.nodes) producers_[node.outputs[0]] = &node;
    producers_.erase(absent);
    for (std::size_t at = graph_.nodes.size(); at-- > 0;) {
      Node& node = graph_.nodes[at];
      if (node.outputs.size() != 1) continue;
      for (const Captures& captures : match(pattern, node.outputs[0], {})) {
        std::optional<Node> fused = (this->*rewrite)(captures);
        if (!fused) continue;
        fused->name = node.name;
        fused->outputs = node.outputs;
        node = std::move(*fused);
        break;
      }
    }
    graph_.prune();
  }

  std::optional<Node> norm(const Captures& captures) const {
    const std::optional<double> epsilon = scalar(captures.at("epsilon"));
    const Ints axes = kept_axes(captures.at("variance"));
    const bool is_centred = captures.contains("mean");
    if (!epsilon || axes.empty() || (is_centred && kept_axes(captures.at("mean")) != axes))
      return {};
    // Casts are left out only in pairs, up to float32 and back down.
    if (captures.contains("wide") != captures.contains("narrow")) return {};
    if (captures.contains("wide") && !is_round_trip(captures)) return {};
    Node node = replacement("tenslet.Norm", captures, {"x", "weight", "bias"});
    set(node, "axes", {.ints = axes});
    set(node, "centred", {.ints = {is_centred}});
    set(node, "epsilon", {.floats = {static_cast<float>(*epsilon)}});
    if (captures.contains("narrow"))
      node.attributes["to"] = source(captures, "narrow").attributes.at("to");
    return node;
  }

  std::optional<Node> gelu(const Captures& captures) const {
    Node node = replacement("Gelu", captures, {"x"});
    set(node, "approximate", {.strings = {captures.contains("tanh") ? "tanh" : "none"}});
    return node;
  }

  std::optional<Node> log_softmax(const Captures& captures) const {
    const Ints axes = kept_axes(captures.at("sum"));
    if (axes.size() != 1) return {};
    Node node = replacement("LogSoftmax", captures, {"x"});
    node.opset = max_opset;
    set(node, "axis", {.ints = axes});
    return node;
  }

  std::optional<Node> attention(const Captures& captures) const {
    const Node& softmax = source(captures, "softmax");
    // Only so low a value hides a score whether it replaces it or is added to it.
    if (captures.contains("fill") && !(scalar(captures.at("fill")).value_or(0) < -1e30)) return {};
    if (captures.contains("keys") &&
        listed(source(captures, "transposed"), "perm") != Ints{0, 2, 1})
      return {};
    for (const std::string_view cast : {"widened", "wide", "narrow", "again"}) {
      if (captures.contains(cast) && !is_real(target_of(source(captures, cast)))) return {};
    }
    Node node = replacement("tenslet.Attention", captures,
                            {"q", "k", "v", "bias", "mask", "fill", "last bias", "q factor",
                             "k factor", "factor", "divisor", "keys", "folded"});
    node.attributes = softmax.attributes;
    if (captures.contains("fused")) {
      const Call product(source(captures, "fused"), {}, "cpu");
      if (product.flag("transA") || !(product.real("alpha", 1) > 0)) return {};
      const Attributes& options = source(captures, "fused").attributes;
      node.attributes.insert(options.begin(), options.end());
    }
    node.opset = softmax.opset;
    set(node, "mask_keeps", {.ints = {captures.contains("keeps")}});
    set(node, "zeroes_nan", {.ints = {captures.contains("zeroed")}});
    return node;
  }

  std::optional<Node> rope(const Captures& captures) const {
    const Node& halves = source(captures, "turned");
    const auto has_unit_step = [&](std::string_view slice) {
      const Ids& inputs = source(captures, slice).inputs;
      return inputs.size() < 5 || inputs[4] == absent || scalar(inputs[4]) == 1.0;
    };
    if (halves.inputs.size() != 2 || !has_unit_step("low") || !has_unit_step("high")) return {};
    Node node = replacement("tenslet.Rope", captures,
                            {"x", "cos", "sin", "turned", "low end", "high start", "high end",
                             "low axis", "high axis"});
    node.attributes = halves.attributes;
    return node;
  }

  std::optional<Node> integer_product(const Captures& captures) const {
    if (target_of(source(captures, "cast")) != float32) return {};
    Ids given = source(captures, "product").inputs;
    given.resize(4, absent);
    return Node{.op = find_operator("com.microsoft.MatMulIntegerToFloat"),
                .inputs = {given[0], given[1], absent, absent, given[2], given[3]}};
  }

  /// PyTorch's older exporter widens to float64 to look for infinities.
  std::optional<Node> infinity_test(const Captures& captures) const {
    if (target_of(source(captures, "cast")) != float64) return {};
    Node node = replacement("IsInf", captures, {"x"});
    node.attributes = source(captures, "test").attributes;
    return node;
  }

 private:
  const Node& source(const Captures& captures, std::string_view name) const {
    return *producers_.at(captures.at(name));
  }

  static DType target_of(const Node& cast) { return Call(cast, {}, "cpu").dtype("to", bool_); }

  bool is_round_trip(const Captures& captures) const {
    return target_of(source(captures, "wide")) == float32 &&
           is_float(target_of(source(captures, "narrow")));
  }

  /// The value of a constant of one element, unless that is a weight or has axes to broadcast.
  std::optional<double> scalar(Id id) const {
    const auto found = program_.initializers.find(id);
    if (found == program_.initializers.end()) return {};
    const Initializer& constant = found->second;
    const bool is_one = constant.shape.empty() || constant.shape == Shape{1};
    if (!is_one || constant.is_trainable || is_fp8(constant.dtype)) return {};
    return constant.read().reals()[0];
  }

  /// The axes of a reduction that keeps them. Empty if they are not known.
  Ints kept_axes(Id result) const {
    const Node& node = *producers_.at(result);
    const Call call(node, {}, "cpu");
    if (!call.flag("keepdims", true)) return {};
    if (node.inputs.size() < 2 || !program_.initializers.contains(node.inputs[1]))
      return call.ints("axes");
    const Initializer& axes = program_.initializers.at(node.inputs[1]);
    return element_count(axes.shape) <= max_rank ? axes.read().ints() : Ints();
  }

  /// Within the rounding of the constant's own dtype.
  bool is_constant(Id id, double number) const {
    const std::optional<double> value = scalar(id);
    if (!value) return false;
    const double tolerance = size_of(program_.initializers.at(id).dtype) == 2 ? 4e-3 : 1e-6;
    return std::abs(*value - number) <= tolerance * std::abs(number);
  }

  /// Every way in which the pattern matches the value, given what has been captured.
  Matches match(const Pattern& pattern, Id id, Captures captures) const {
    if (id == absent || (pattern.number && !is_constant(id, *pattern.number))) return {};
    if (!pattern.name.empty() && captures.try_emplace(pattern.name, id).first->second != id)
      return {};
    if (pattern.parts.empty()) return {captures};
    Matches matches;
    if (pattern.op.empty()) {
      for (const Pattern& alternative : pattern.parts) {
        std::ranges::move(match(alternative, id, captures), std::back_inserter(matches));
      }
      return matches;
    }
    const auto producer = producers_.find(id);
    if (producer == producers_.end() || producer->second->op->name != pattern.op) return {};
    const Ids& inputs = producer->second->inputs;
    if (inputs.size() < pattern.parts.size()) return {};
    matches = match_each(pattern.parts, inputs, captures);
    if (pattern.op == "Add" || pattern.op == "Mul") {
      std::ranges::move(match_each(pattern.parts, {inputs[1], inputs[0]}, captures),
                        std::back_inserter(matches));
    }
    return matches;
  }

  Matches match_each(const std::vector<Pattern>& parts, const Ids& ids,
                     const Captures& captures) const {
    Matches matches{captures};
    for (std::size_t at = 0; at < parts.size(); ++at) {
      for (const Captures& so_far : std::exchange(matches, {})) {
        std::ranges::move(match(parts[at], ids[at], so_far), std::back_inserter(matches));
      }
    }
    return matches;
  }

  Program& program_;
  Graph& graph_;
  std::unordered_map<Id, const Node*> producers_;
};

Pattern times(const Pattern& a, const Pattern& b) { return op("Mul", {a, b}); }

/// Layer norm, and RMS norm.
Pattern norm_pattern() {
  const Pattern input = either({op("Cast", {"x"}, "wide"), "x"});
  const Pattern centred =
      either({op("Sub", {input, op("ReduceMean", {input}, "mean")}), input}, "centred");
  const Pattern squares = either({op("Pow", {"centred", 2.0}), times("centred", "centred")});
  const Pattern deviation =
      op("Sqrt", {op("Add", {op("ReduceMean", {squares}, "variance"), "epsilon"})});
  const Pattern inverse = either({op("Div", {1.0, deviation}), op("Reciprocal", {deviation})});
  const Pattern unit = either({op("Div", {centred, deviation}), times(centred, inverse)});
  const Pattern narrowed = either({op("Cast", {unit}, "narrow"), unit});
  return either({maybe("Add", times(narrowed, "weight"), "bias"), narrowed});
}

Pattern gelu_pattern() {
  constexpr double root = std::numbers::sqrt2;
  const Pattern cube = either({op("Pow", {"x", 3.0}), times("x", times("x", "x"))});
  const Pattern inner =
      times(op("Add", {"x", times(cube, 0.044715)}), root * std::numbers::inv_sqrtpi);
  const Pattern curve = either({op("Erf", {either({op("Div", {"x", root}), times("x", 1 / root)})}),
                                op("Tanh", {inner}, "tanh")});
  const Pattern gate = op("Add", {curve, 1.0});
  return either(
      {times(times("x", gate), 0.5), times(times("x", 0.5), gate), times("x", times(gate, 0.5))});
}

Pattern attention_pattern() {
  // PyTorch folds the batch and the heads into one axis to transpose the keys, which copies them.
  const Pattern refolded =
      op("Reshape", {op("Transpose", {op("Reshape", {"keys"}, "folded")}, "transposed")});
  const Pattern k = either({refolded, Pattern()}, "k");
  const Pattern q = maybe("Mul", "q", "q factor");
  const Pattern products = either({op("MatMul", {q, maybe("Mul", k, "k factor")}),
                                   op("com.microsoft.FusedMatMul", {q, "k"}, "fused")});
  const Pattern wide = either({op("Cast", {products}, "widened"), products});
  const Pattern scaled = either({times(wide, "factor"), op("Div", {wide, "divisor"}), wide});
  const Pattern biased = maybe("Add", scaled, "bias");
  const Pattern fills =
      either({op("Where", {"mask", "fill", 0.0}), op("Where", {"mask", 0.0, "fill"}, "keeps")});
  const Pattern filled = either({op("Add", {biased, fills}), op("Where", {"mask", "fill", biased}),
                                 op("Where", {"mask", biased, "fill"}, "keeps"), biased});
  const Pattern masked = either({filled, op("Add", {filled, "last bias"})});
  const Pattern softmax =
      op("Softmax", {either({op("Cast", {masked}, "wide"), masked})}, "softmax");
  // PyTorch zeroes the rows that are wholly masked, as `attention` does.
  const Pattern weights =
      either({op("Where", {op("IsNaN", {"softmax"}), 0.0, softmax}, "zeroed"), softmax});
  const Pattern narrowed = either({op("Cast", {weights}, "narrow"), weights});
  return op("MatMul", {either({op("Cast", {narrowed}, "again"), narrowed}), "v"});
}

/// transformers' form, whose tables are as wide as a head.
Pattern rope_pattern() {
  const Pattern low = op("Slice", {"x", 0.0, "low end", "low axis"}, "low");
  const Pattern high = op("Slice", {"x", "high start", "high end", "high axis"}, "high");
  return op("Add",
            {times("x", "cos"), times(op("Concat", {op("Neg", {high}), low}, "turned"), "sin")});
}

/// Repacks the constant weight of a MatMulNBits for `quantized_linear`, if that holds it.
void pack_blocks(Program& program, Node& node, bool is_half) {
  if (node.op->name != "com.microsoft.MatMulNBits") return;
  node.inputs.resize(6, absent);
  Values inputs(4);
  for (int at = 1; at < 4; ++at) {
    const Id id = node.inputs[at];
    if (id == absent) continue;
    if (!program.initializers.contains(id)) return;
    inputs[at] = program.initializers.at(id).read().upload("cpu");
  }
  const Call call(node, inputs, "cpu");
  const std::int64_t block = call.count("block_size");
  if (call.count("bits", 4) != 4 || block % 32 != 0 || call.count("K") % block != 0) return;
  const BlockWeight blocks = unpack_blocks(call);
  const Tensor scales = blocks.scales.to(float16);
  // From level 2 on, the file allows products in half precision or less.
  const bool may_round = is_half || call.integer("accuracy_level", 0) >= 2;
  if (is_float(blocks.zero_points.dtype()) || !(may_round || equal(scales, blocks.scales))) return;
  const Tensor data =
      pack_weight(flatten(blocks.codes, 1).to(uint8), scales, blocks.zero_points.to(uint8)).data;
  const Id packed = program.value_count++;
  program.initializers[packed] = {.name = program.initializers.at(node.inputs[1]).name,
                                  .dtype = uint8,
                                  .shape = data.shape(),
                                  .read = [data] { return Array::of(data); }};
  node.op = find_operator("tenslet.PackedMatMul");
  node.inputs = {node.inputs[0], packed, node.inputs[5]};
}

/// In a file without halves, a cast of a float to float32 does nothing, and must not undo half
/// precision either.
void keep_floats(Node& node) {
  if (node.op->name == "Cast" && listed(node, "to") == Ints{float_type})
    set(node, "keeps_floats", {.ints = {1}});
}

/// Integer products are computed in floats, so codes that only they read need not become bytes.
void keep_float_codes(Graph& graph) {
  std::set<Id> needed(graph.outputs.begin(), graph.outputs.end());
  for (const Node& node : graph.nodes) {
    const std::string_view name = node.op->name;
    if (name == "ConvInteger" || name == "MatMulInteger" || name.ends_with("MatMulIntegerToFloat"))
      continue;
    for (const Id id : node.reads()) needed.insert(id);
  }
  for (Node& node : graph.nodes) {
    if (node.op->name != "DynamicQuantizeLinear" || node.outputs.size() != 3) continue;
    if (needed.contains(node.outputs[0]) || needed.contains(node.outputs[2])) continue;
    set(node, "keeps_floats", {.ints = {1}});
  }
}

}  // namespace

void fuse_patterns(Program& program, bool is_half) {
  static const std::vector<std::pair<Pattern, Fuser::Rewrite>> rules{
      {norm_pattern(), &Fuser::norm},
      {gelu_pattern(), &Fuser::gelu},
      {op("Sub", {"x", op("Log", {op("ReduceSum", {op("Exp", {"x"})}, "sum")})}),
       &Fuser::log_softmax},
      {op("IsInf", {op("Cast", {"x"}, "cast")}, "test"), &Fuser::infinity_test},
      {rope_pattern(), &Fuser::rope},
      {attention_pattern(), &Fuser::attention},
      {op("Cast", {op("MatMulInteger", {"a"}, "product")}, "cast"), &Fuser::integer_product}};
  const bool has_halves = std::ranges::any_of(program.initializers, [](const auto& entry) {
    return entry.second.dtype == float16 || entry.second.dtype == bfloat16;
  });
  program.graph.each_graph([&](Graph& graph) {
    for (Node& node : graph.nodes) {
      pack_blocks(program, node, is_half);
      if (is_half && !has_halves) keep_floats(node);
    }
    for (const auto& [pattern, rewrite] : rules) Fuser(program, graph).apply(pattern, rewrite);
    keep_float_codes(graph);
  });
}

}  // namespace tenslet::onnx
