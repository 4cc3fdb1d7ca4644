// Reading the tensors of a module's state_dict from a checkpoint, through a name table.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <tenslet/models/weights.hpp>

#include "loading/name_table.hpp"

namespace tenslet::models {

/// Several threads may use one at once.
class Loader {
 public:
  /// Holds the stored tensors against `state`, and reads only tied ones that the table has it
  /// compare. Throws a FileError that lists every
  /// one that is missing, unknown, misshapen or not a float.
  Loader(const Checkpoint& checkpoint, NameTable table, const NamedTensors& state);

  const std::string& model_name() const { return model_name_; }
  const NameTable& table() const { return table_; }

  // These take a name in the state, and that tensor's shape.

  /// Whether it is put together from several stored tensors.
  bool is_packed(const std::string& name, const Shape& shape) const;
  /// Whether any of those is.
  bool is_quantized(const std::string& name, const Shape& shape) const;
  std::int64_t stored_bytes(const std::string& name, const Shape& shape) const;
  /// The narrowest float dtype that holds the stored values.
  DType float_dtype(const std::string& name, const Shape& shape) const;

  /// On the CPU.
  Tensor read(const std::string& name, const Shape& shape, DType dtype) const;
  /// A matrix in as few parts as its stored formats allow, on the CPU. Floats become `dtype`.
  std::vector<nn::WeightPart> read_parts(const std::string& name, const Shape& shape,
                                         DType dtype) const;

  /// The table's `kept` tensors, on the host.
  NamedTensors read_kept() const;
  /// The stored names that lie outside the table's `body`.
  std::vector<std::string> heads() const;

 private:
  void index_names();
  void check(const NamedTensors& state);
  void compare_copies() const;
  /// Its name in the file, or null if it is not there.
  const std::string* find(const StoredForm::Part& part) const;
  /// Those of a tensor's parts that are there.
  std::vector<std::string> find_parts(const std::string& name, const Shape& shape) const;

  std::string model_name_;
  NameTable table_;
  std::unique_ptr<WeightReader> reader_;
  /// From canonical names to those in the file.
  std::map<std::string, std::string> names_;
  /// The stored names of each tied tensor and its original, where the file has both.
  std::vector<std::pair<std::string, std::string>> copies_;
};

}  // namespace tenslet::models
