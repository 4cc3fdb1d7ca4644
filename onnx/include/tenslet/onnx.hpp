// Runs models that other frameworks have exported to ONNX.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/io.hpp>
#include <tenslet/module.hpp>

namespace tenslet::onnx {

/// The newest version of the standard operators that is known.
inline constexpr std::int64_t max_opset = 29;
/// Protobuf's own limit. The weights of a larger model are in external files.
inline constexpr std::int64_t max_file_bytes = (std::int64_t{1} << 31) - 1;
/// The most nodes, names, attributes and entries of attributes in all, with functions inlined.
inline constexpr std::int64_t max_entries = 4'000'000;
/// The deepest that subgraphs and calls of functions may nest.
inline constexpr int max_depth = 32;

/// A fixed size, or the name of a dynamic axis, which is empty if the file gives it none.
using Dimension = std::variant<std::int64_t, std::string>;

/// An input or an output, as the file declares it.
struct ValueInfo {
  std::string name;
  DType dtype = float32;
  /// Absent if even the rank is unknown.
  std::optional<std::vector<Dimension>> shape{};
};

/// "input_ids: int64 [batch, 128]".
TENSLET_API std::string to_string(const ValueInfo& info);

struct LoadOptions {
  /// The float dtype of the weights, and so of the products. By default they stay as in the file.
  /// With one, what the file computes in float64 is computed in float32, and not refused.
  std::optional<DType> dtype{};
  Device device = default_device();
};

class Interpreter;

/// An ONNX graph. Its float weights are its parameters, under their names in the file. It starts in
/// evaluation mode, where calls are compiled and any number of threads may make them. In training
/// mode, or for an input that requires a gradient, it runs eagerly and records gradients.
class TENSLET_API Model : public nn::Module {
 public:
  /// Throws FileError if the file is damaged or past a limit, and an UnsupportedError that lists
  /// every operator, attribute and type that cannot run.
  explicit Model(const std::filesystem::path& path, const LoadOptions& options = {});

  const std::vector<ValueInfo>& inputs() const;
  const std::vector<ValueInfo>& outputs() const;
  Device device() const;

  /// Takes every input, and gives every output in its declared dtype. Inputs are moved to the
  /// model's device, and cast if they are of the declared kind: bool, integer or float. Throws an
  /// ArgumentError that lists those that are missing, extra or misshapen.
  NamedTensors operator()(const NamedTensors& inputs) const;

  /// For `deepcopy`.
  Model rebuild() const;

 private:
  Model() = default;

  std::shared_ptr<const Interpreter> interpreter_;
};

inline Model load(const std::filesystem::path& path, const LoadOptions& options = {}) {
  return Model(path, options);
}

struct OperatorInfo {
  /// With its domain, unless that is the standard one: "com.microsoft.MatMulNBits".
  std::string name;
  /// Each is a name, or "name=a|b" if it may have only those values.
  std::vector<std::string> attributes;
};

/// The operators that `load` accepts, in alphabetical order.
TENSLET_API std::vector<OperatorInfo> operators();

}  // namespace tenslet::onnx
