// What scenarios compare a device's tensors with, between one call and the next.
#pragma once

#include <gtest/gtest.h>

#include <tenslet/tenslet.hpp>

#include "cases/harness/compare.hpp"
#include "cases/harness/table.hpp"

namespace tenslet::cases {

inline void expect_values(const Tensor& got, const reference::Array& want) {
  const Result result = download(got);
  if (checks_values()) {
    EXPECT_EQ(compare(result, want), "");
  }
}

inline void expect_bits(const Tensor& got, const Result& want) {
  const Result result = download(got);
  if (checks_values()) {
    EXPECT_TRUE(result == want) << to_string(want.dtype) << to_string(want.shape);
  }
}

/// The same values on the device and in the reference.
struct Twin {
  explicit Twin(const Input& input, std::uint64_t seed = 0) : Twin(Sample(input, seed)) {}
  explicit Twin(const Sample& sample) : tensor(upload(sample).view), array(sample.array) {}

  Tensor tensor;
  reference::Array array;
};

}  // namespace tenslet::cases
