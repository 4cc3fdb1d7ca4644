// The harness on wrong answers: it is worth only what it rejects.
#include <cmath>

#include <gtest/gtest.h>

#include <tenslet/tenslet.hpp>

#include "cases/harness/compare.hpp"
#include "cases/harness/table.hpp"

namespace tenslet::cases {
namespace {

using reference::Array;

Array array_of(const Input& input, std::uint64_t seed = 0) { return Sample(input, seed).array; }

Array listing(const std::vector<double>& values, DType dtype = float32) {
  return array_of({{std::ssize(values)}, dtype, dense(), listed(values)});
}

/// What a device would hold if it computed the reference's values exactly.
Result result_of(const Array& array) {
  const std::size_t width = size_of(array.dtype());
  Result result{array.shape(), array.dtype(), std::vector<std::byte>(array.numel() * width)};
  reference::Reader reader(array);
  for (std::size_t at = 0; at < result.bytes.size(); at += width) {
    reference::encode(reference::stored(reader.next().value, array.dtype()), array.dtype(),
                      &result.bytes[at]);
  }
  return result;
}

bool passes_for(const Array& got, const Array& want) {
  return compare(result_of(got), want).empty();
}

bool mentions(const std::string& text, std::string_view part) {
  return text.find(part) != std::string::npos;
}

TEST(harness, halves_round_to_nearest_even_between_all_neighbours) {
  for (const DType dtype : {float16, bfloat16}) {
    const auto value_of = [=](std::uint16_t bits) {
      return reference::decode(reinterpret_cast<const std::byte*>(&bits), dtype);
    };
    std::uint16_t bits = 0;
    for (; value_of(bits) < reference::greatest(dtype); ++bits) {
      const double low = value_of(bits);
      const double high = value_of(bits + 1);
      const double tie = (low + high) / 2;
      std::uint16_t again = 0;
      reference::encode(-low, dtype, reinterpret_cast<std::byte*>(&again));
      ASSERT_EQ(again, bits | 0x8000);
      ASSERT_EQ(reference::stored(std::nextafter(tie, low), dtype), low);
      ASSERT_EQ(reference::stored(tie, dtype), bits % 2 == 0 ? low : high);
      ASSERT_EQ(reference::stored(-std::nextafter(tie, high), dtype), -high);
    }
    EXPECT_EQ(value_of(bits + 1), infinity);
    EXPECT_EQ(value_of(dtype == float16 ? 0x3C00 : 0x3F80), 1);
    EXPECT_EQ(value_of(1), dtype == float16 ? 0x1p-24 : 0x1p-133);
  }
  EXPECT_EQ(reference::stored(65'519, float16), 65'504);
  EXPECT_EQ(reference::stored(65'520, float16), infinity);
}

TEST(harness, nans_and_infinities_must_be_in_their_places) {
  const double values[] = {not_a_number, infinity, -infinity, 0, 1, reference::greatest(float32)};
  for (const double& got : values) {
    for (const double& want : values) {
      EXPECT_EQ(passes_for(listing({2, got}), listing({2, want})), &got == &want);
    }
  }
}

TEST(harness, rejects_a_last_bit_a_sign_a_shape_and_a_dtype) {
  EXPECT_FALSE(passes_for(listing({1 + 0x1p-23}), listing({1})));
  EXPECT_FALSE(passes_for(listing({5}, int32), listing({4}, int32)));
  EXPECT_FALSE(passes_for(listing({1, 2}).reshape({1, 2}), listing({1, 2})));
  EXPECT_FALSE(passes_for(listing({1}, float16), listing({1})));
  EXPECT_NE(compare(result_of(listing({0.0})), listing({-0.0}), true), "");
  EXPECT_NE(compare_bits(result_of(listing({0.0})), result_of(listing({-0.0}))), "");

  const Array sum = listing({1}, bfloat16) + listing({0x3p-9}, bfloat16);
  EXPECT_TRUE(passes_for(listing({1 + 0x1p-7}, bfloat16), sum));
  EXPECT_FALSE(passes_for(listing({1}, bfloat16), sum)) << "truncated";
}

TEST(harness, rejects_a_bound_that_admits_anything) {
  const Array want = listing({1});
  want.data()->error = infinity;
  EXPECT_FALSE(passes_for(listing({1}), want));
}

TEST(harness, reports_where_the_mistakes_are) {
  const Array want = array_of({{6, 7}, float32, dense(), constant(1)});
  const Array got = want.clone();
  got.slice(0, 2, 4).slice(1, 3, 6).copy_(0.0);
  got.select(0, 3).select(0, 4).copy_(9.0);
  const std::string report = compare(result_of(got), want);
  EXPECT_TRUE(mentions(report, "6 of 42 wrong (0 NaN, 5 zero)")) << report;
  EXPECT_TRUE(mentions(report, "[2, 3]..[3, 5]")) << report;
  EXPECT_TRUE(mentions(report, "worst [3, 4] got 9 want 1")) << report;
}

TEST(harness, bounds_catch_one_dropped_term_of_a_product) {
  for (const DType dtype : float_dtypes) {
    for (const std::int64_t k : {2, 64, 4100, 20'001}) {
      const Array a = array_of({{4, k}, dtype}, 1);
      const Array b = array_of({{k, 4}, dtype}, 2);
      EXPECT_TRUE(passes_for(matmul(a, b), matmul(a, b)));
      EXPECT_FALSE(passes_for(matmul(a.slice(1, 1), b.slice(0, 1)), matmul(a, b))) << k;
    }
  }
}

TEST(harness, bounds_tell_float32_from_fewer_bits) {
  const Array a = array_of({{8, 512}}, 1);
  const Array b = array_of({{512, 8}}, 2);
  // In this range, float16 has the precision of TF32.
  const Array coarse = matmul(a.to(float16).to(float32), b.to(float16).to(float32));
  EXPECT_FALSE(passes_for(coarse, matmul(a, b)));
  EXPECT_TRUE(passes_for(coarse, matmul(a, b, Precision::tf32)));
}

TEST(harness, bounds_catch_one_dropped_key) {
  for (const DType dtype : float_dtypes) {
    const Array q = array_of({{1, 2, 40, 64}, dtype, dense(), units(1.85)}, 1);
    const Array k = array_of({{1, 2, 1500, 64}, dtype, dense(), heavy_ends(units(1.85), 1500)}, 2);
    const Array v = array_of({{1, 2, 1500, 64}, dtype}, 3);
    const Array want = attention(q, k, v);
    EXPECT_TRUE(passes_for(want, want));
    EXPECT_FALSE(passes_for(attention(q, k.slice(2, 1), v.slice(2, 1)), want));
    EXPECT_FALSE(passes_for(attention(q, k.slice(2, 0, -1), v.slice(2, 0, -1)), want));
  }
}

TEST(harness, bounds_catch_a_dropped_key_between_tiles) {
  const Array q = array_of({{1, 2, 135, 64}, bfloat16, dense(), units(1.85)}, 1);
  const Array k = array_of({{1, 2, 300, 64}, bfloat16, dense(), units(1.85)}, 2);
  const Array v = array_of({{1, 2, 300, 64}, bfloat16}, 3);
  const Array want = attention(q, k, v);
  for (const int key : {63, 64, 127, 128, 255, 256}) {
    const Array mask = array_of({{300}, bool_, dense(), constant(1)});
    mask.select(0, key).copy_(false);
    EXPECT_FALSE(passes_for(attention(q, k, v, {.mask = mask}), want)) << key;
  }
}

TEST(harness, bounds_catch_one_dropped_element_of_a_row) {
  const Array x = array_of({{1'000'003}, float32, dense(), whole_units()});
  EXPECT_FALSE(passes_for(sum(x.slice(0, 1)), sum(x)));
  const Array rows = array_of({{3, 50'257}, bfloat16, dense(), peaked(uniform(-3, 4), 12)});
  EXPECT_FALSE(passes_for(softmax(rows.slice(1, 0, -1)), softmax(rows).slice(1, 0, -1)));
}

TEST(harness, catches_programs_that_misbehave) {
  if (!checks_values()) GTEST_SKIP() << "values are not compared";
  set_default_device("cpu");
  const auto fault_of = [](const std::function<Tensor(const Tensors&)>& run) {
    const auto expect = [](const Arrays& x) { return x[0] * 1; };
    return check({{"misbehaving", run, expect}, {{{5, 7}, float32, padded()}}});
  };
  EXPECT_EQ(fault_of([](auto& x) { return x[0] * 1; }), "");
  EXPECT_TRUE(mentions(fault_of([](auto& x) { return x[0]; }), "no kernel ran"));
  EXPECT_TRUE(mentions(fault_of([](auto& x) {
                         return x[0].as_strided({5, 7}, {16, 1}, 1) * 1;
                       }),
                       "5 NaN"));
  EXPECT_TRUE(mentions(fault_of([](auto& x) {
                         Tensor y = empty({5, 7});
                         y.slice(0, 1).copy_(x[0].slice(0, 1));
                         return y;
                       }),
                       "7 of 35 wrong (7 NaN"));
  EXPECT_TRUE(mentions(fault_of([](auto& x) {
                         x[0].as_strided({1}, {1}, 7).copy_(ones({1}));
                         return x[0] * 1;
                       }),
                       "stray writes"));
  int calls = 0;
  EXPECT_TRUE(mentions(fault_of([&](auto& x) { return x[0] + calls++; }), "eager again"));

  // Right for the first inputs alone, as a replay that kept their address would be.
  Tensor first;
  EXPECT_TRUE(mentions(fault_of([&](auto& x) {
                         if (!first.defined()) first = x[0];
                         return first * 1;
                       }),
                       "other inputs"));
}

}  // namespace
}  // namespace tenslet::cases
