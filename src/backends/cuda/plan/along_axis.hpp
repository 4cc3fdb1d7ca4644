// The host's side of kernels/along_axis.cuh.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "backends/cuda/plan/families.hpp"
#include "backends/cuda/plan/space.hpp"

namespace tenslet::cuda {

/// One input [rows..., n], and outputs that have the same rows and are no longer.
class AlongAxis {
 public:
  explicit AlongAxis(const Planning& planning);

  std::int64_t rows() const { return rows_.packets(); }
  std::int64_t length() const { return views_.front().shape[-1]; }

  /// Starts a step that defines `Rows`, and whose parameters begin with one.
  Step begin_step(std::string name, std::string header) const;

 private:
  /// All in the input's shape.
  std::vector<View> views_;
  Space space_;
  Axes rows_;
};

}  // namespace tenslet::cuda
