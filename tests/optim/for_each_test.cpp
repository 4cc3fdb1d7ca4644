// The primitive under the optimizers, at sizes and addresses on both sides of every switch.
#include <numeric>

#include "optim/for_each_builder.hpp"
#include "optim/support.hpp"

namespace tenslet::optim {
namespace {

/// Around a CUDA packet and its chunks, and the CPU's tiles and parts.
constexpr std::array<std::int64_t, 14> sizes{1,    3,    4,    5,    1023, 2047,  2048,
                                             2049, 4096, 4099, 8192, 8193, 32768, 70001};
constexpr float guard = -7;

/// Small whole numbers, whose sums and products every dtype holds exactly.
Floats digits(std::int64_t count, std::int64_t salt) {
  Floats values(count);
  for (std::int64_t at = 0; at < count; ++at) values[at] = static_cast<float>((at + salt) % 11 - 5);
  return values;
}

/// Tensors of those sizes, each between guards, `skew` elements past an aligned address.
struct Guarded {
  Guarded(DType dtype, std::int64_t skew) {
    for (const std::int64_t size : sizes) {
      wholes.push_back(full({size + 32}, guard, dtype));
      items.push_back(wholes.back().slice(0, 16 + skew, 16 + skew + size));
      items.back().copy_(tensor(digits(size, size)));
    }
  }

  Tensors wholes;
  Tensors items;
};

TEST_ON_EVERY_BACK_END(ForEach);

TEST_P(ForEach, WritesEveryElementInPlaceAndNothingElse) {
  for (const DType dtype : {float32, bfloat16}) {
    for (const std::int64_t skew : {0, 1}) {
      const Guarded guarded(dtype, skew);
      ForEachBuilder builder("test");
      const Term x = builder.load(guarded.items);
      const Term offset = builder.table(arange(0, 2 * sizes.size()).slice(0, 0, 100, 2));
      builder.store(x * builder.shared(full({}, 3, float16)) + offset, guarded.items);
      builder.run();

      for (std::size_t item = 0; item < sizes.size(); ++item) {
        Floats expected(sizes[item] + 32, guard);
        std::ranges::transform(
            digits(sizes[item], sizes[item]), expected.begin() + 16 + skew,
            [&](float value) { return 3 * value + 2 * static_cast<float>(item); });
        ASSERT_TRUE(floats(guarded.wholes[item]) == expected)
            << to_string(dtype) << ", size " << sizes[item] << ", skew " << skew;
      }
    }
  }
}

TEST_P(ForEach, SumsEveryElementOfEachItemOnce) {
  for (const DType dtype : {float32, bfloat16}) {
    for (const std::int64_t skew : {0, 1}) {
      ForEachBuilder builder("test");
      const Term x = builder.load(Guarded(dtype, skew).items);
      const Term shifted = x + 1;
      const Floats sums = floats(builder.sums({shifted, x * x}));
      for (std::size_t item = 0; item < sizes.size(); ++item) {
        const Floats values = digits(sizes[item], sizes[item]);
        EXPECT_EQ(sums[item], std::reduce(values.begin(), values.end()) + std::ssize(values));
        EXPECT_EQ(sums[sizes.size() + item],
                  std::inner_product(values.begin(), values.end(), values.begin(), 0.0F));
      }
    }
  }
}

TEST_P(ForEach, AnAddressChangesNoBitOfASum) {
  const Tensor aligned = noise({50000}, 1, float32);
  const Tensor skewed = empty({50001}).slice(0, 1).copy_(aligned);
  ForEachBuilder builder("test");
  const Floats sums = floats(builder.sums({builder.load({aligned, skewed})}));
  EXPECT_EQ(sums[0], sums[1]);
}

TEST_P(ForEach, TakesMoreItemsThanOneLaunchHasRoomFor) {
  constexpr std::int64_t count = 3000;
  const Tensor all = ones({count, 3});
  Tensors rows;
  for (std::int64_t row = 0; row < count; ++row) rows.push_back(all.select(0, row));
  const Tensor numbers = arange(count, float32);
  ForEachBuilder writing("test");
  const Term x = writing.load(rows);
  writing.store(x * writing.table(numbers), rows);
  writing.run();
  ForEachBuilder summing("test");
  EXPECT_EQ(floats(summing.sums({summing.load(rows)})), floats(numbers * 3));
}

TEST_P(ForEach, FillsItemsFromATableAlone) {
  const Tensors items{empty({2}), empty({3})};
  ForEachBuilder builder("test");
  builder.store(builder.table(tensor(Floats{4, 5})), items);
  builder.run();
  EXPECT_EQ(floats(concat(items)), (Floats{4, 4, 5, 5, 5}));
}

TEST_P(ForEach, ReadsAnotherItemsOutputBeforeItIsWritten) {
  const auto swap = [](const Tensor& a, const Tensor& b) {
    ForEachBuilder builder("test");
    builder.store(builder.load({a, b}) + 1, {b, a});
    builder.run();
  };
  const Tensor both = tensor(Floats{1, 2, 30, 40});
  swap(both.slice(0, 0, 2), both.slice(0, 2));
  EXPECT_EQ(floats(both), (Floats{31, 41, 2, 3}));
  compile(swap)(both.slice(0, 0, 2), both.slice(0, 2));
  EXPECT_EQ(floats(both), (Floats{3, 4, 32, 42}));
  EXPECT_REFUSED(swap(both.slice(0, 0, 2), both.slice(0, 1, 3)), "two outputs overlap");
  EXPECT_REFUSED(compile(swap)(both.slice(0, 0, 2), both.slice(0, 1, 3)), "two outputs overlap");
}

}  // namespace
}  // namespace tenslet::optim
