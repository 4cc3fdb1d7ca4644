// The one table of tests, which runs on every device and path.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include <fmt/core.h>

#include "cases/harness/case.hpp"

namespace tenslet::cases {

class Table {
 public:
  struct Entry {
    std::string name;
    std::function<void()> body;
  };

  /// Adds a test named "family.topic". The families that start with "matmul", "conv" or "attention"
  /// run on each path. A topic that starts with "large_" runs only on a GPU or under
  /// TENSLET_LARGE=1. Cases that share kernels belong in one test, so that only one shard compiles
  /// them.
  void add(std::string name, Cases cases);

  /// Adds a test that makes its own assertions. The device under test is the default one.
  void add_scenario(std::string name, std::function<void()> body);
  /// The same for one that only compares values, and so is skipped where none are computed.
  void add_value_scenario(std::string name, std::function<void()> body);

  const std::vector<Entry>& entries() const { return entries_; }

 private:
  std::vector<Entry> entries_;
};

inline constexpr DType float_dtypes[] = {float32, float16, bfloat16};
inline constexpr DType arithmetic_dtypes[] = {float32, float16, bfloat16, int32, bool_};

/// "family_float16.topic".
inline std::string name(std::string_view family, DType dtype, std::string_view topic) {
  return fmt::format("{}_{}.{}", family, to_string(dtype), topic);
}

void add_elementwise(Table& table);
void add_integers(Table& table);
void add_movement(Table& table);
void add_indexed_writes(Table& table);
void add_sorting(Table& table);
void add_reductions(Table& table);
void add_normalisation(Table& table);
void add_matmul(Table& table);
void add_attention(Table& table);
void add_attention_gradients(Table& table);
void add_gradients(Table& table);
void add_extremes(Table& table);
void add_large(Table& table);
void add_scenarios(Table& table);
void add_errors(Table& table);
void add_races(Table& table);
void add_walks(Table& table);
void add_properties(Table& table);
void add_windows(Table& table);
void add_fp8(Table& table);

}  // namespace tenslet::cases
