// Weights are packed once, and every change to them must still be seen.
#include "runtime/derived.hpp"

#include <algorithm>
#include <functional>
#include <optional>

#include <gtest/gtest.h>

#include <tenslet/tenslet.hpp>

namespace tenslet::runtime {
namespace {

class PackedWeights : public testing::Test {
 protected:
  static constexpr std::int64_t size = 128;

  /// Whether several products with weights that all are `value` give what they should.
  bool multiplies_by(float value, const std::function<Tensor(const Tensor&)>& product) const {
    const std::vector<float> expected(x.numel(), size * value);
    for (int call = 0; call < 3; ++call) {
      if (product(x).to(float32).to_vector<float>() != expected) return false;
    }
    return true;
  }

  bool multiplies_by(float value) const {
    return multiplies_by(value, [&](const Tensor& rows) { return linear(rows, weight); });
  }

  void SetUp() override { drop_derived(); }

  Tensor x = ones({20, size}, float32, "cpu");
  Tensor weight = ones({size, size}, float32, "cpu");
};

TEST_F(PackedWeights, AreKeptFromTheSecondUseUntilTheyGo) {
  linear(x, weight);
  EXPECT_EQ(derived_bytes(), 0);
  EXPECT_TRUE(multiplies_by(1));
  EXPECT_GE(derived_bytes(), size * size * 4);
  release_cached_memory("cpu");
  EXPECT_EQ(derived_bytes(), 0);
  EXPECT_TRUE(multiplies_by(1));
  weight = Tensor();
  EXPECT_EQ(derived_bytes(), 0);
}

TEST_F(PackedWeights, AreNotKeptUnderAMemoryLimit) {
  EXPECT_TRUE(multiplies_by(1));
  set_memory_limit(std::int64_t{1} << 40, "cpu");
  EXPECT_TRUE(multiplies_by(1));
  EXPECT_EQ(derived_bytes(), 0);
  set_memory_limit(std::nullopt, "cpu");
}

TEST_F(PackedWeights, FollowAnUpdateInPlace) {
  for (const DType dtype : {float32, bfloat16}) {
    x = x.to(dtype);
    weight = ones({size, size}, dtype, "cpu");
    const auto compiled = compile([&](const Tensor& rows) { return linear(rows, weight); });
    for (const float value : {1.0F, 2.0F, 3.0F}) {
      weight.T().copy_(full({}, value, dtype, "cpu"));
      EXPECT_TRUE(multiplies_by(value, compiled));
      EXPECT_GT(derived_bytes(), 0);
      EXPECT_TRUE(multiplies_by(value));
    }
  }
}

TEST_F(PackedWeights, FollowAWriteWithinAReplay) {
  const auto compiled = compile([&](const Tensor& rows) {
    weight.copy_(weight + 1);
    return linear(rows, weight);
  });
  for (const float value : {1.0F, 2.0F, 3.0F}) {
    EXPECT_TRUE(multiplies_by(value));
    EXPECT_EQ(max(compiled(x)).item(), size * (value + 1));
  }
}

TEST_F(PackedWeights, FollowTheWritesOfWorkThatFails) {
  const auto compiled = compile([&](const Tensor& ids) {
    weight.copy_(weight + 1);
    return embedding(ids, weight);
  });
  compiled(tensor<int>({0}, {}, "cpu"));
  EXPECT_TRUE(multiplies_by(2));
  EXPECT_THROW(compiled(tensor<int>({999}, {}, "cpu")), IndexingError);
  EXPECT_TRUE(multiplies_by(3));
}

TEST_F(PackedWeights, FollowAnotherLibrarysWrites) {
  EXPECT_TRUE(multiplies_by(1));
  std::optional<SharedView> loan = lend(weight);
  for (const float value : {2.0F, 3.0F}) {
    std::fill_n(static_cast<float*>(loan->data), size * size, value);
    EXPECT_TRUE(multiplies_by(value));
  }
  loan.reset();
  EXPECT_TRUE(multiplies_by(3));

  std::vector<float> theirs(size * size);
  weight = borrow({.data = theirs.data(), .shape = {size, size}, .strides = {size, 1}});
  for (const float value : {4.0F, 5.0F}) {
    std::ranges::fill(theirs, value);
    EXPECT_TRUE(multiplies_by(value));
  }
}

TEST_F(PackedWeights, AreToldApartWithinOneStorage) {
  const Tensor both = stack({weight, weight * 2}, 0);
  for (const int index : {0, 1, 0}) {
    weight = both.select(0, index);
    EXPECT_TRUE(multiplies_by(static_cast<float>(index + 1)));
  }
}

}  // namespace
}  // namespace tenslet::runtime
