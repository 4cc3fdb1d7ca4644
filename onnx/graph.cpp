// Lowers a file's messages to a Program, and checks them on the way.
#include "graph.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <queue>
#include <set>
#include <tuple>
#include <unordered_map>

#include "operators/operator.hpp"

namespace tenslet::onnx {
namespace {

/// The names that a graph or a function's body can see.
struct Scope {
  const Scope* outer = nullptr;
  const Opsets* opsets = nullptr;
  /// Those of the call, inside a function.
  const Attributes* arguments = nullptr;
  std::unordered_map<std::string_view, Id> names{};

  Id find(std::string_view name) const {
    if (name.empty()) return absent;
    if (const auto found = names.find(name); found != names.end()) return found->second;
    if (outer == nullptr) fail<ArgumentError>("nothing defines its value '{}'", name);
    return outer->find(name);
  }
};

/// Kahn's algorithm, which keeps the file's order where that is valid.
void sort_topologically(std::vector<Node>& nodes) {
  std::unordered_map<Id, std::size_t> producers;
  for (std::size_t at = 0; at < nodes.size(); ++at) {
    for (const Id output : nodes[at].outputs) producers[output] = at;
  }
  std::vector<std::vector<std::size_t>> readers(nodes.size());
  std::vector<std::size_t> waits(nodes.size());
  std::priority_queue<std::size_t, std::vector<std::size_t>, std::greater<>> ready;
  for (std::size_t at = 0; at < nodes.size(); ++at) {
    for (const Id id : nodes[at].reads()) {
      if (!producers.contains(id)) continue;
      readers[producers[id]].push_back(at);
      ++waits[at];
    }
    if (waits[at] == 0) ready.push(at);
  }
  std::vector<Node> sorted;
  while (!ready.empty()) {
    const std::size_t next = ready.top();
    ready.pop();
    sorted.push_back(std::move(nodes[next]));
    for (const std::size_t reader : readers[next]) {
      if (--waits[reader] == 0) ready.push(reader);
    }
  }
  for (std::size_t at = 0; at < nodes.size(); ++at) {
    if (waits[at] > 0) fail<ArgumentError>("its graph has a cycle, before '{}'", nodes[at].name);
  }
  nodes = std::move(sorted);
}

template <class T>
Array array_of(const std::vector<T>& values, bool is_list) {
  if (!is_list && values.size() != 1) fail<ArgumentError>("a Constant node has no value");
  return {.dtype = dtype_of<T>(),
          .shape = is_list ? Shape{std::ssize(values)} : Shape{},
          .bytes = {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)}};
}

/// Paddle's exporter writes no initializers, and each weight as a Constant node.
bool are_constants_weights(const GraphProto& graph) {
  if (!graph.initializers.empty()) return false;
  std::set<std::string_view> constants;
  for (const NodeProto& node : graph.nodes) {
    if (node.op_type == "Constant") constants.insert(node.outputs.begin(), node.outputs.end());
    const bool is_layer =
        node.op_type == "Conv" || node.op_type == "Gemm" || node.op_type == "MatMul";
    if (is_layer && node.inputs.size() > 1 && constants.contains(node.inputs[1])) return true;
  }
  return false;
}

class Lowering {
 public:
  Lowering(const ModelProto& model, std::filesystem::path path, std::optional<DType> dtype)
      : model_(model),
        path_(std::move(path)),
        dtype_(dtype),
        are_constants_weights_(are_constants_weights(model.graph)) {
    for (const FunctionProto& function : model.functions) {
      functions_[key_of(function.signature)] = &function;
    }
  }

  Program run() {
    program_.graph = graph(model_.graph, {.opsets = &model_.opsets});
    for (const ValueInfoProto* input : true_inputs(model_.graph)) {
      program_.inputs.push_back(declared(*input));
    }
    for (const ValueInfoProto& output : model_.graph.outputs) {
      program_.outputs.push_back(declared(output));
    }
    if (program_.outputs.empty()) fail<ArgumentError>("its graph has no output");
    if (!unsupported_.empty()) {
      fail<UnsupportedError>("{}: these are not supported:\n  {}", path_.string(),
                             fmt::to_string(fmt::join(unsupported_, "\n  ")));
    }
    return std::move(program_);
  }

 private:
  using Key = std::tuple<std::string_view, std::string_view, std::string_view>;

  static Key key_of(const NodeProto& node) { return {node.domain, node.op_type, node.overload}; }

  /// Older files list their initializers among their inputs.
  static std::vector<const ValueInfoProto*> true_inputs(const GraphProto& proto) {
    std::set<std::string_view> initialized;
    for (const TensorProto& tensor : proto.initializers) initialized.insert(tensor.name);
    std::vector<const ValueInfoProto*> inputs;
    for (const ValueInfoProto& input : proto.inputs) {
      if (!initialized.contains(input.name)) inputs.push_back(&input);
    }
    return inputs;
  }

  template <class... Values>
  void refuse(fmt::format_string<const Values&...> message, const Values&... values) {
    unsupported_.insert(fmt::format(message, values...));
  }

  ValueInfo declared(const ValueInfoProto& proto) {
    const std::optional<DType> dtype = dtype_for(proto.data_type);
    if (!dtype) refuse("the type of '{}': {}", proto.name, data_type_name(proto.data_type));
    return {std::string(proto.name), dtype.value_or(float32), proto.shape};
  }

  Id define(Scope& scope, std::string_view name) {
    budget_.spend();
    if (name.empty()) fail<ArgumentError>("it has a value without a name");
    if (!scope.names.emplace(name, program_.value_count).second) {
      fail<ArgumentError>("it defines its value '{}' twice", name);
    }
    return program_.value_count++;
  }

  void add_tensor(Id id, const TensorProto& tensor, bool is_trainable) {
    const std::optional<DType> dtype = dtype_for(tensor.data_type);
    if (tensor.data_type == int4_type || tensor.data_type == uint4_type) {
      nibbles_.insert(id);
    } else if (!dtype) {
      refuse("tensors of type {}", data_type_name(tensor.data_type));
    }
    program_.initializers[id] = {
        .name = std::string(tensor.name),
        .dtype = dtype.value_or(tensor.data_type == int4_type ? int8 : uint8),
        .shape = tensor.shape,
        .is_trainable = is_trainable && dtype && is_real(*dtype) && !tensor.shape.empty(),
        .read = [&tensor, path = path_] { return read_tensor(tensor, path); }};
  }

  void add_constant(Id id, std::string_view output, const Attributes& attributes) {
    if (id == absent || attributes.size() != 1) fail<ArgumentError>("a Constant node has no value");
    const auto& [name, value] = *attributes.begin();
    if (value->tensor) {
      const bool is_weight =
          are_constants_weights_ && depth_ == 1 && element_count(value->tensor->shape) > 1;
      add_tensor(id, *value->tensor, is_weight);
      if (is_weight) program_.initializers[id].name = output;
      return;
    }
    const bool is_list = name.ends_with('s');
    const Array array = name.starts_with("value_int") ? array_of(value->ints, is_list)
                                                      : array_of(value->floats, is_list);
    program_.initializers[id] = {
        .dtype = array.dtype, .shape = array.shape, .read = [array] { return Array(array); }};
  }

  Graph graph(const GraphProto& proto, const Scope& outer) {
    Scope scope{.outer = &outer, .opsets = outer.opsets, .arguments = outer.arguments};
    if (proto.has_sparse_initializers) refuse("sparse initializers");
    Graph result;
    for (const TensorProto& tensor : proto.initializers) {
      add_tensor(define(scope, tensor.name), tensor, true);
    }
    for (const ValueInfoProto* input : true_inputs(proto)) {
      result.inputs.push_back(define(scope, input->name));
    }
    add_nodes(proto.nodes, scope, result);
    budget_.spend(proto.outputs.size());
    for (const ValueInfoProto& output : proto.outputs) {
      if (output.name.empty()) fail<ArgumentError>("it has an output without a name");
      result.outputs.push_back(scope.find(output.name));
      TensorInfo& type = result.output_types.emplace_back();
      type.dtype = dtype_for(output.data_type).value_or(float32);
      for (const Dimension& axis : output.shape.value_or(std::vector<Dimension>())) {
        type.shape.push_back(axis.index() == 0 ? std::get<0>(axis) : 0);
      }
    }
    sort_topologically(result.nodes);
    result.prune();
    return result;
  }

  void add_nodes(const std::vector<NodeProto>& nodes, Scope& scope, Graph& target) {
    if (++depth_ > max_depth) {
      fail<ArgumentError>("its functions call themselves, or nest more than {} deep", max_depth);
    }
    for (const NodeProto& proto : nodes) {
      for (const std::string_view name : proto.outputs) {
        if (!name.empty()) define(scope, name);
      }
    }
    for (const NodeProto& proto : nodes) add_node(proto, scope, target);
    --depth_;
  }

  void spend_bytes(std::size_t bytes) {
    inlined_bytes_ += bytes;
    if (inlined_bytes_ > max_file_bytes) {
      fail<ArgumentError>("its functions and subgraphs come to more than {} bytes", max_file_bytes);
    }
  }

  void add_node(const NodeProto& proto, const Scope& scope, Graph& target) {
    budget_.spend(1 + proto.inputs.size() + proto.outputs.size() + proto.attributes.size());
    if (depth_ > 1) spend_bytes(proto.bytes);
    Node node{.name = std::string(proto.name.substr(0, 200))};
    if (node.name.empty() && !proto.outputs.empty()) node.name = proto.outputs[0].substr(0, 200);
    for (const std::string_view name : proto.inputs) node.inputs.push_back(scope.find(name));
    for (const std::string_view name : proto.outputs) node.outputs.push_back(scope.find(name));
    for (const auto& [name, value] : proto.attributes) {
      if (value->reference.empty()) {
        node.attributes[name] = value;
      } else if (scope.arguments != nullptr) {
        const auto given = scope.arguments->find(value->reference);
        if (given == scope.arguments->end()) continue;
        node.attributes[name] = given->second;
        spend_bytes(given->second->bytes);
      }
    }
    for (const auto& [name, value] : node.attributes) {
      budget_.spend(value->entries());
      // Each call reads a function's tensors again, and their elements may be in another file.
      if (value->tensor && scope.arguments != nullptr) {
        spend_bytes(element_count(value->tensor->shape));
      }
    }
    if (const auto function = functions_.find(key_of(proto)); function != functions_.end()) {
      return inline_call(*function->second, node, target);
    }

    const bool is_accepted = bind_operator(proto, *scope.opsets, node);
    if (is_accepted && node.op->name == "Constant") {
      if (node.outputs.empty()) fail<ArgumentError>("a Constant node has no output");
      return add_constant(node.outputs[0], proto.outputs[0], node.attributes);
    }
    // Subgraphs are lowered even under a refusal, so that the list of refusals is complete.
    for (const auto& [name, value] : node.attributes) {
      if (value->graph) node.subgraphs[name] = std::make_shared<Graph>(graph(*value->graph, scope));
      if (value->tensor) {
        node.inputs.push_back(program_.value_count++);
        add_tensor(node.inputs.back(), *value->tensor, false);
      }
    }
    std::erase_if(node.attributes,
                  [](const auto& entry) { return entry.second->graph || entry.second->tensor; });
    target.nodes.push_back(std::move(node));
  }

  void inline_call(const FunctionProto& function, Node call, Graph& target) {
    const NodeProto& signature = function.signature;
    budget_.spend(signature.inputs.size() + signature.attributes.size() + model_.opsets.size() +
                  function.opsets.size());
    if (call.inputs.size() > signature.inputs.size() ||
        call.outputs.size() > signature.outputs.size()) {
      fail<ArgumentError>("'{}' has more inputs or outputs than its function", call.name);
    }
    call.attributes.insert(signature.attributes.begin(), signature.attributes.end());
    Opsets opsets = function.opsets;
    opsets.insert(model_.opsets.begin(), model_.opsets.end());
    Scope scope{.opsets = &opsets, .arguments = &call.attributes};
    call.inputs.resize(signature.inputs.size(), absent);
    for (std::size_t at = 0; at < call.inputs.size(); ++at) {
      scope.names[signature.inputs[at]] = call.inputs[at];
    }
    add_nodes(function.nodes, scope, target);
    for (std::size_t at = 0; at < call.outputs.size(); ++at) {
      target.nodes.push_back({.op = find_operator("Identity"),
                              .name = call.name,
                              .inputs = {scope.find(signature.outputs[at])},
                              .outputs = {call.outputs[at]}});
    }
  }

  /// Finds the node's operator, and says whether it takes all that the node has.
  bool bind_operator(const NodeProto& proto, const Opsets& opsets, Node& node) {
    const std::string name =
        fmt::format("{}{}{}", proto.domain, proto.domain.empty() ? "" : ".", proto.op_type);
    node.op = name.starts_with(fused_domain) ? nullptr : find_operator(name);
    if (node.op == nullptr) {
      refuse("the operator {}", name);
      return false;
    }
    if (!opsets.contains(proto.domain)) fail<ArgumentError>("it names no opset for {}", name);
    node.opset = opsets.at(proto.domain);
    if (node.opset > max_opset) refuse("opset {}: the newest is {}", node.opset, max_opset);
    if (proto.domain.empty() && node.opset < node.op->since) {
      refuse("{} of opset {}", name, node.opset);
    }
    const bool takes_nibbles =
        name.ends_with("DequantizeLinear") || name.ends_with("GatherBlockQuantized");
    for (std::size_t at = 0; at < node.inputs.size(); ++at) {
      if (node.inputs[at] == absent) continue;
      if (node.op->input(at) == Input::unsupported) refuse("input {} of {}", at, name);
      if (nibbles_.contains(node.inputs[at]) && !takes_nibbles)
        refuse("{} of 4-bit integers", name);
    }
    bool is_accepted = true;
    for (auto& [key, value] : node.attributes) {
      if (const std::optional<std::string> refused = node.op->objection(key, *value)) {
        refuse("the attribute {} of {}", *refused, name);
        is_accepted = false;
      } else if (key == "to" || key == "dtype" || key == "output_dtype") {
        value = with_dtype(name, *value);
      }
    }
    if (!node.inputs.empty() && nibbles_.contains(node.inputs[0])) {
      node.attributes[four_bit_attribute] =
          std::make_shared<AttributeProto>(AttributeProto{.ints = {1}});
    }
    return is_accepted;
  }

  std::shared_ptr<const AttributeProto> with_dtype(std::string_view name, AttributeProto value) {
    for (std::int64_t& data_type : value.ints) {
      const std::optional<DType> dtype = dtype_for(data_type);
      if (!dtype && data_type != 0) refuse("{} to {}", name, data_type_name(data_type));
      if (!dtype_ || !dtype || !is_real(*dtype) || dtype == float32) continue;
      data_type = float_type;
      while (dtype != float64 && dtype_for(data_type) != dtype_) ++data_type;
    }
    return std::make_shared<AttributeProto>(AttributeProto{.ints = std::move(value.ints)});
  }

  const ModelProto& model_;
  std::filesystem::path path_;
  std::optional<DType> dtype_;
  bool are_constants_weights_;
  std::map<Key, const FunctionProto*> functions_;
  Program program_;
  /// The initializers that the file holds in 4 bits.
  std::set<Id> nibbles_;
  std::set<std::string> unsupported_;
  Budget budget_;
  std::size_t inlined_bytes_ = 0;
  int depth_ = 0;
};

}  // namespace

Ids Node::reads() const {
  Ids ids = inputs;
  std::erase(ids, absent);
  for (const auto& entry : subgraphs) {
    ids.insert(ids.end(), entry.second->captures.begin(), entry.second->captures.end());
  }
  return ids;
}

void Graph::each_graph(const std::function<void(Graph&)>& visit) {
  for (const Node& node : nodes) {
    for (const auto& entry : node.subgraphs) entry.second->each_graph(visit);
  }
  visit(*this);
}

void Graph::prune() {
  std::set<Id> live(outputs.begin(), outputs.end());
  std::vector<Node> kept;
  for (; !nodes.empty(); nodes.pop_back()) {
    Node& node = nodes.back();
    bool is_needed = false;
    for (Id& output : node.outputs) {
      if (live.erase(output) == 0) output = absent;
      is_needed = is_needed || output != absent;
    }
    if (!is_needed) continue;
    node.last_uses.clear();
    for (const Id id : node.reads()) {
      if (live.insert(id).second) node.last_uses.push_back(id);
    }
    kept.push_back(std::move(node));
  }
  std::ranges::reverse(kept);
  nodes = std::move(kept);
  for (const Id input : inputs) live.erase(input);
  captures.assign(live.begin(), live.end());
}

Program lower(const ModelProto& model, const std::filesystem::path& path,
              std::optional<DType> dtype) {
  return Lowering(model, path, dtype).run();
}

}  // namespace tenslet::onnx
