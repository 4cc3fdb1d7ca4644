// Which dtype a result has, and how numbers from the host enter it.
#include <array>
#include <limits>

#include "ops/support.hpp"

namespace tenslet {
namespace {

TEST_ON_EACH_DEVICE(Dtypes);

/// Without elements, so that no kernel has to be built.
Tensor of(DType dtype) { return empty({0}, dtype); }

constexpr std::array arithmetic{bool_, int32, int64, float16, bfloat16, float32};

TEST_P(Dtypes, TensorsPromote) {
  constexpr DType expected[6][6] = {{bool_, int32, int64, float16, bfloat16, float32},
                                    {int32, int32, int64, float16, bfloat16, float32},
                                    {int64, int64, int64, float16, bfloat16, float32},
                                    {float16, float16, float16, float16, float32, float32},
                                    {bfloat16, bfloat16, bfloat16, float32, bfloat16, float32},
                                    {float32, float32, float32, float32, float32, float32}};
  for (std::size_t row = 0; row < arithmetic.size(); ++row) {
    for (std::size_t column = 0; column < arithmetic.size(); ++column) {
      const Tensor a = of(arithmetic[row]);
      const Tensor b = of(arithmetic[column]);
      const DType common = expected[row][column];
      EXPECT_EQ((a * b).dtype(), common);
      EXPECT_EQ(where(of(bool_), a, b).dtype(), common);
      EXPECT_EQ((a / b).dtype(), is_float(common) ? common : float32);
      EXPECT_EQ((a < b).dtype(), bool_);
    }
  }
}

TEST_P(Dtypes, ANumberRaisesTheKindButNotTheWidth) {
  for (const DType dtype : arithmetic) {
    EXPECT_EQ((of(dtype) + true).dtype(), dtype);
    EXPECT_EQ((2 * of(dtype)).dtype(), dtype == bool_ ? int32 : dtype);
    EXPECT_EQ(clamp(of(dtype), 0, 0.5).dtype(), is_float(dtype) ? dtype : float32);
  }
  EXPECT_EQ(where(of(bool_), 1, 2).dtype(), int32);
  EXPECT_EQ(where(of(bool_), 1, 2.0).dtype(), float32);
}

TEST_P(Dtypes, FunctionsAndReductions) {
  for (const DType dtype : arithmetic) {
    const Tensor x = empty({0, 2}, dtype);
    const DType floating = is_float(dtype) ? dtype : float32;
    EXPECT_EQ(round(x).dtype(), dtype);
    EXPECT_EQ(gelu(x).dtype(), floating);
    EXPECT_EQ(sum(x, 1).dtype(), is_float(dtype) ? dtype : int64);
    EXPECT_EQ(sum(x, 1, false, int32).dtype(), int32);
    EXPECT_EQ(mean(x, 1).dtype(), floating);
    EXPECT_EQ(min(x, 1).dtype(), dtype);
    EXPECT_EQ(argmax(x, 1).dtype(), int32);
  }
}

TEST_P(Dtypes, IntegersNeverPassThroughFloat) {
  const Tensor x = tensor<int>({16777217, std::numeric_limits<int>::max()});
  EXPECT_EQ(ints(x + 1), (Ints{16777218, std::numeric_limits<int>::min()}));
  EXPECT_EQ(ints(x == 16777216), (Ints{0, 0}));
  EXPECT_EQ(ints(floor(x)), ints(x));
  EXPECT_EQ(ints(arange(-2e9, 2e9, 3e9, int32)), (Ints{-2000000000, 1000000000}));
}

TEST_P(Dtypes, AFloatTakesAnyInteger) {
  EXPECT_EQ((ones({}) * (std::int64_t{1} << 40)).item(), 0x1p40F);
  EXPECT_EQ((ones({}) * (std::uint64_t{1} << 63)).item(), 0x1p63F);
}

TEST_P(Dtypes, BoolsStayZeroOrOne) {
  const Tensor flags = tensor<bool>({false, true});
  EXPECT_EQ(ints(flags + flags), (Ints{0, 1}));
  EXPECT_EQ(ints(flags += true), (Ints{1, 1}));
  EXPECT_EQ(ints(full({1}, 0.25, bool_)), Ints{1});
}

TEST_P(Dtypes, ANumberIsComparedInTheTensorsDtype) {
  for (const DType dtype : {float16, bfloat16, float32}) {
    const Tensor tenth = full({}, 0.1, dtype);
    EXPECT_TRUE((tenth == 0.1).item<bool>());
    EXPECT_FALSE((0.1 < tenth).item<bool>());
  }
}

TEST_P(Dtypes, InPlaceKeepsTheDestinations) {
  const Tensor x = ones({2}, bfloat16);
  x += full({}, 2);
  EXPECT_EQ(x.dtype(), bfloat16);
  EXPECT_EQ(floats(x), (Floats{3, 3}));
}

TEST_P(Dtypes, StorageDtypesCanBeMadeAndMoved) {
  using Longs = std::vector<std::int64_t>;
  const Tensor joined = concat({full({1}, 0x1p40, int64), arange(2, int64)});
  EXPECT_EQ(joined.to_vector<std::int64_t>(), (Longs{1LL << 40, 0, 1}));
  EXPECT_EQ(gather(joined, 0, zeros({1}, int64)).item<std::int64_t>(), 1LL << 40);
  EXPECT_EQ(full({}, 0.1, float64).item<double>(), 0.1);
  std::byte bits{1};
  zeros({1}, float8_e4m3).read({&bits, 1});
  EXPECT_EQ(bits, std::byte{0});
}

}  // namespace
}  // namespace tenslet
