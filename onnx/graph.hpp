// A model as it is run: functions are inlined, values have numbers in place of names, and each
// node comes after those that feed it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "proto.hpp"

namespace tenslet::onnx {

struct Graph;
struct Operator;

/// A value's number, which is unique in its program.
using Id = std::int32_t;
using Ids = std::vector<Id>;
/// An optional input or output that is left out.
inline constexpr Id absent = -1;

struct Node {
  const Operator* op = nullptr;
  std::string name;
  std::int64_t opset = 0;
  Ids inputs;
  Ids outputs;
  /// Only numbers and strings. Attributes that are tensors have become inputs.
  Attributes attributes;
  std::map<std::string, std::shared_ptr<Graph>> subgraphs;
  /// The values that nothing reads after this node.
  Ids last_uses;

  /// Its inputs, and what its subgraphs read from outside.
  Ids reads() const;
};

struct Graph {
  std::vector<Node> nodes;
  Ids inputs;
  Ids outputs;
  /// As far as the file declares them. A size that it does not fix is zero.
  std::vector<TensorInfo> output_types;
  /// What it reads from the graphs around it, and the initializers that it reads.
  Ids captures;

  /// Calls `visit` on each subgraph, and then on this graph.
  void each_graph(const std::function<void(Graph&)>& visit);
  /// Drops the nodes that no output needs, and sets `captures` and `Node::last_uses`.
  void prune();
};

/// An initializer, or the value of a Constant node.
struct Initializer {
  std::string name;
  DType dtype = float32;
  Shape shape;
  bool is_trainable = false;
  /// It may be called only while the file is being loaded.
  std::function<Array()> read;
};

struct Program {
  Graph graph;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  std::map<Id, Initializer> initializers;
  Id value_count = 0;
};

/// Throws ArgumentError for a graph that makes no sense, and an UnsupportedError that lists all
/// that cannot run. With a `dtype`, casts to half precision become casts to that, and casts to
/// float64 become casts to float32.
Program lower(const ModelProto& model, const std::filesystem::path& path,
              std::optional<DType> dtype);

/// Equal for nodes without subgraphs that compute the same outputs from the same inputs.
std::string key_of(const Node& node);

/// Drops each Identity, and each node or small constant that repeats an earlier one.
void eliminate_common_subexpressions(Program& program);

/// Restores attention, norms, GELU, RoPE and quantized products from the nodes that spell them out.
/// With `is_half`, the scales of 4-bit weights may be rounded to float16.
void fuse_patterns(Program& program, bool is_half);

}  // namespace tenslet::onnx
