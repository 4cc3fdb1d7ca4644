// The messages of onnx.proto, as far as running a model needs them. Their views point into the
// file's bytes. What is damaged throws ArgumentError, and `load` names the file.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <tenslet/onnx.hpp>

#include "array.hpp"

namespace tenslet::onnx {

/// The dtype for a number of TensorProto.DataType, if there is one, and that number's name.
std::optional<DType> dtype_for(std::int64_t data_type);
std::string data_type_name(std::int64_t data_type);

inline constexpr std::int64_t float_type = 1;
inline constexpr std::int64_t uint4_type = 21;
inline constexpr std::int64_t int4_type = 22;

/// Counts entries against `max_entries`.
class Budget {
 public:
  void spend(std::size_t entries = 1);

 private:
  std::size_t spent_ = 0;
};

struct TensorProto {
  std::string_view name;
  std::int64_t data_type = 0;
  Shape shape;
  /// The whole message, whose elements are decoded only when they are wanted.
  std::string_view message;
};

struct GraphProto;

/// A single value is a list of one.
struct AttributeProto {
  /// Inside a function: the attribute of the call that this one stands for.
  std::string_view reference;
  Ints ints;
  std::vector<float> floats;
  std::vector<std::string> strings;
  std::shared_ptr<const TensorProto> tensor;
  std::shared_ptr<const GraphProto> graph;
  /// The size of its message.
  std::size_t bytes = 0;

  std::size_t entries() const { return ints.size() + floats.size() + strings.size(); }
};

using Attributes = std::map<std::string, std::shared_ptr<const AttributeProto>, std::less<>>;
using Names = std::vector<std::string_view>;

struct NodeProto {
  std::string_view name;
  std::string_view domain;
  std::string_view op_type;
  std::string_view overload;
  Names inputs;
  Names outputs;
  Attributes attributes;
  /// The size of its message.
  std::size_t bytes = 0;
};

struct ValueInfoProto {
  std::string_view name;
  /// Zero if it is not a tensor.
  std::int64_t data_type = 0;
  std::optional<std::vector<Dimension>> shape;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initializers;
  std::vector<ValueInfoProto> inputs;
  std::vector<ValueInfoProto> outputs;
  bool has_sparse_initializers = false;
};

/// The version of each domain. The standard one is "".
using Opsets = std::map<std::string_view, std::int64_t>;

struct FunctionProto {
  /// Its name, its formal inputs and outputs, and its attributes' defaults.
  NodeProto signature;
  std::vector<NodeProto> nodes;
  Opsets opsets;
};

struct ModelProto {
  GraphProto graph;
  std::vector<FunctionProto> functions;
  Opsets opsets;
};

ModelProto parse_model(std::string_view bytes);

/// The bytes of a model's own file.
std::string read_model_file(const std::filesystem::path& path);

/// The elements, from the message or from a file in or below the model's folder. Integers of 4
/// bits are widened to 8.
Array read_tensor(const TensorProto& tensor, const std::filesystem::path& model_path);

}  // namespace tenslet::onnx
