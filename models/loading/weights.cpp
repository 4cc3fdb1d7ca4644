#include "loading/weights.hpp"

#include <fmt/format.h>

#include "fail.hpp"

namespace tenslet::models {

void check_weights(const Checkpoint& checkpoint, const NamedShapes& expected,
                   NamedTensors weights) {
  std::vector<std::string> faults;
  for (const auto& [name, shape] : expected) {
    const auto found = weights.extract(name);
    if (!found) {
      faults.push_back(name + " is missing");
    } else if (const Tensor& tensor = found.mapped(); tensor.shape() != shape) {
      faults.push_back(fmt::format("{} should be {}, but is {}", name, to_string(shape),
                                   to_string(tensor.shape())));
    } else if (!is_float(tensor.dtype()) && tensor.dtype() != float64) {
      faults.push_back(fmt::format("{} is {}, not a float", name, to_string(tensor.dtype())));
    }
  }
  for (const auto& [name, tensor] : weights) faults.push_back(name + " is not expected");
  if (!faults.empty()) {
    fail<FileError>("{}: the weights do not fit config.json:\n  {}", checkpoint.name(),
                    fmt::format("{}", fmt::join(faults, "\n  ")));
  }
}

}  // namespace tenslet::models
