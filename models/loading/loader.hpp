// Filling a module from a checkpoint, a tensor at a time.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include <tenslet/models/weights.hpp>

namespace tenslet::models {

class Loader {
 public:
  /// Holds the stored tensors against `state`, and reads none. Throws a FileError that lists every
  /// one that is missing, unknown, misshapen or not a float.
  Loader(const Checkpoint& checkpoint, NameTable table, const NamedTensors& state);

  /// Gives `target`, which is `name` in the state, its stored values on `device`.
  void fill(const std::string& name, const Tensor& target, Device device);

  /// The table's `kept` tensors, on the host.
  NamedTensors read_kept();
  /// The stored names that lie outside the table's `body`.
  std::vector<std::string> heads() const;

 private:
  void index_names(const std::string& checkpoint);
  void check(const std::string& checkpoint, const NamedTensors& state);
  Tensor read(const std::string& name, const Shape& shape, DType dtype);

  NameTable table_;
  std::unique_ptr<WeightReader> reader_;
  /// From canonical names to those in the file.
  std::map<std::string, std::string> names_;
};

}  // namespace tenslet::models
