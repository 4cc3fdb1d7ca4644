// Integer arithmetic over the whole range of int32 and int64. The reference's doubles cannot hold
// that, so these compare with the host's integers, computed in 128 bits and then wrapped.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>

#include "cases/harness/twin.hpp"

namespace tenslet::cases {
namespace {

__extension__ using Exact = __int128;
using Longs = std::vector<std::int64_t>;

int width_of(DType dtype) { return 8 * static_cast<int>(size_of(dtype)); }

std::int64_t wrapped(Exact value, DType dtype) {
  return dtype == int32 ? static_cast<std::int32_t>(value) : static_cast<std::int64_t>(value);
}

Tensor on_device(const Longs& values, DType dtype) {
  return tensor(values, Shape{std::ssize(values)}, Device("cpu")).to(dtype).to(default_device());
}

void expect_integers(const Tensor& got, const Longs& want, std::string_view label) {
  const Longs values = got.to("cpu").to_vector<std::int64_t>();
  ASSERT_EQ(values.size(), want.size()) << label;
  const auto [wrong, right] = std::ranges::mismatch(values, want);
  if (checks_values() && wrong != values.end()) {
    ADD_FAILURE() << label << ": element " << wrong - values.begin() << " is " << *wrong << ", not "
                  << *right;
  }
}

/// Of every length in bits, and of either sign.
Longs random_integers(std::size_t count, DType dtype, std::uint64_t seed) {
  std::mt19937_64 generator(seed);
  Longs values(count);
  for (std::int64_t& value : values) {
    const std::int64_t whole = wrapped(generator(), dtype);
    value = whole >> generator() % width_of(dtype);
  }
  return values;
}

/// Where a carry, a sign, a digit of a long division or a shift's count changes.
Longs edges(DType dtype) {
  Longs values{0, 3, -3, 10, -7};
  for (const int bit : {0, 1, 5, 6, 16, 24, 31, 32, 48, 53, 62, 63}) {
    const Exact power = Exact{1} << bit;
    for (const Exact value : {power - 1, power, power + 1, -power, -power - 1}) {
      if (bit < width_of(dtype)) values.push_back(wrapped(value, dtype));
    }
  }
  return values;
}

Exact floored_quotient(Exact a, Exact b) {
  if (b == 0) return 0;
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

/// As far as 64 bits hold it.
Exact power(Exact base, Exact exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? power(base, -exponent) : 0;
  if (exponent == 0) return 1;
  const Exact root = power(base, exponent / 2);
  return wrapped(wrapped(root * root, int64) * (exponent % 2 == 1 ? base : 1), int64);
}

struct Operation {
  const char* name;
  Tensor (*run)(const Tensor&, const Tensor&);
  Exact (*expect)(Exact, Exact);
};

/// For what C++ spells as Tenslet does.
template <class Function>
Operation alike(const char* name, Function) {
  return {name, [](const Tensor& a, const Tensor& b) { return Function()(a, b); },
          [](Exact a, Exact b) -> Exact { return Function()(a, b); }};
}

const std::vector<Operation> operations{
    alike("+", std::plus()),
    alike("-", std::minus()),
    alike("*", std::multiplies()),
    alike("&", std::bit_and()),
    alike("|", std::bit_or()),
    alike("^", std::bit_xor()),
    alike("==", std::equal_to()),
    alike("!=", std::not_equal_to()),
    alike("<", std::less()),
    alike("<=", std::less_equal()),
    alike("-a ^ ~b", [](const auto& a, const auto& b) { return -a ^ ~b; }),
    {"abs", [](auto& a, auto&) { return abs(a); }, [](Exact a, Exact) { return a < 0 ? -a : a; }},
    {"maximum", [](auto& a, auto& b) { return maximum(a, b); },
     [](Exact a, Exact b) { return std::max(a, b); }},
    {"minimum", [](auto& a, auto& b) { return minimum(a, b); },
     [](Exact a, Exact b) { return std::min(a, b); }},
    {"where", [](auto& a, auto& b) { return where(b > 5, a, -1); },
     [](Exact a, Exact b) { return b > 5 ? a : -1; }},
    {"floor_divide", [](auto& a, auto& b) { return floor_divide(a, b); }, floored_quotient},
    {"div", [](auto& a, auto& b) { return div(a, b, RoundingMode::trunc); },
     [](Exact a, Exact b) { return b == 0 ? 0 : a / b; }},
    {"%", [](auto& a, auto& b) { return a % b; },
     [](Exact a, Exact b) { return b == 0 ? 0 : a - floored_quotient(a, b) * b; }},
    {"fmod", [](auto& a, auto& b) { return fmod(a, b); },
     [](Exact a, Exact b) { return b == 0 ? 0 : a % b; }},
    {"pow", [](auto& a, auto& b) { return pow(a, b); }, power},
    {"<<", [](auto& a, auto& b) { return a << b; },
     [](Exact a, Exact b) { return b < 0 || b > 63 ? 0 : a << b; }},
    {">>", [](auto& a, auto& b) { return a >> b; },
     [](Exact a, Exact b) { return a >> (b < 0 || b > 63 ? 63 : b); }}};

void every_operation(DType dtype) {
  Longs a = random_integers(4001, dtype, 1);
  Longs b = random_integers(4001, dtype, 2);
  for (const std::int64_t first : edges(dtype)) {
    for (const std::int64_t second : edges(dtype)) {
      a.push_back(first);
      b.push_back(second);
    }
  }
  // Compiled, they share kernels that have several results of mixed widths.
  const auto run = [](const Tensor& x, const Tensor& y) {
    Tensors results;
    for (const Operation& operation : operations) results.push_back(operation.run(x, y));
    return results;
  };
  const Tensor x = on_device(a, dtype);
  const Tensor y = on_device(b, dtype);
  for (const Tensors& results : {run(x, y), compile(run)(x, y)}) {
    for (std::size_t at = 0; at < operations.size(); ++at) {
      Longs want(a.size());
      std::ranges::transform(a, b, want.begin(), [&](Exact first, Exact second) {
        return wrapped(operations[at].expect(first, second), dtype);
      });
      expect_integers(results[at], want, operations[at].name);
    }
  }
}

void conversions() {
  Longs values = random_integers(1001, int64, 3);
  std::ranges::copy(edges(int64), std::back_inserter(values));
  // A tie between two floats, and what only its last bit keeps from being one.
  values.insert(values.end(), {0x1000001LL << 36, (0x1000001LL << 36) + 1, 0x1000003LL << 36});
  Longs narrowed;
  Longs through_floats;
  for (const std::int64_t value : values) {
    narrowed.push_back(wrapped(value, int32));
    const auto real = static_cast<Exact>(static_cast<float>(value));
    through_floats.push_back(wrapped(std::min<Exact>(real, INT64_MAX), int64));
  }
  const Tensor x = on_device(values, int64);
  expect_integers(x.to(int32).to(int64), narrowed, "through int32");
  expect_integers(x.to(float32).to(int64), through_floats, "through float32");
  expect_integers(tensor<float>({NAN, INFINITY, -1e30F, -2.9F, 0.9F}).to(int64),
                  {0, INT64_MAX, INT64_MIN, -2, 0}, "of floats");
}

void numbers() {
  constexpr std::int64_t large = (1LL << 62) + 1;
  const Tensor x = arange(large, large - 7, -3, int64);
  expect_integers(x, {large, large - 3, large - 6}, "arange");
  expect_integers(arange(INT64_MIN, INT64_MAX, INT64_MAX, int64), {INT64_MIN, -1, INT64_MAX - 1},
                  "the widest arange");
  expect_integers(full({1}, -large, int64), {-large}, "full");
  expect_integers(x == large - 3, {0, 1, 0}, "==");
  expect_integers(clamp(x, large - 4), {large, large - 3, large - 4}, "clamp");
  expect_integers(x -= large, {0, -3, -6}, "-=");
  expect_integers(tensor<int>({-1, 5}) < (1LL << 32), {1, 1}, "int32 < 2^32");
  expect_integers(tensor<int>({-1, 5}) += full({}, large, int64), {0, 6}, "int32 += int64");
}

/// Along the last axis of [outputs, length], which lies across the rows of memory if `by_columns`.
void reductions(std::int64_t outputs, std::int64_t length, bool by_columns) {
  Longs values = random_integers(outputs * length, int64, 4);
  // An even factor would soon leave a product of zero.
  for (std::int64_t& value : values) value |= 1;
  std::vector<Longs> want(6);
  for (auto row = values.begin(); row != values.end(); row += length) {
    const auto end = row + length;
    const auto greatest = std::max_element(row, end);
    const auto least = std::min_element(row, end);
    // Of equal extremes the first counts.
    if (least != end - 1) end[-1] = *greatest;
    const auto folded = [&](std::uint64_t start, auto fold) {
      for (auto at = row; at != end; ++at) start = fold(start, static_cast<std::uint64_t>(*at));
      return static_cast<std::int64_t>(start);
    };
    const Longs results{folded(0, std::plus()),
                        folded(1, std::multiplies()),
                        *greatest,
                        *least,
                        greatest - row,
                        least - row};
    for (std::size_t at = 0; at < want.size(); ++at) want[at].push_back(results[at]);
  }
  Tensor x = on_device(values, int64).reshape({outputs, length});
  if (by_columns) x = x.T().contiguous().T();
  const Tensors got{sum(x, 1), prod(x, 1), max(x, 1), min(x, 1), argmax(x, 1), argmin(x, 1)};
  constexpr const char* names[] = {"sum", "prod", "max", "min", "argmax", "argmin"};
  for (std::size_t at = 0; at < want.size(); ++at) expect_integers(got[at], want[at], names[at]);
}

/// What `compile` does with int64 beside floats, on values that the reference holds.
void add_fused(Table& table) {
  const Input ids{{35, 72}, int64, dense(), integers(-(1LL << 40), 1LL << 40)};
  const Program chain{"casts", [](auto& x) {
                        const auto bucket = remainder(x[0], 1000) + x[1].to(int64);
                        return std::vector{bucket, bucket.to(float32) * x[1], bucket < x[2]};
                      }};
  const Program counted{"sum and mean", [](auto& x) {
                          return std::vector{sum(floor_divide(x[0], 7), 0), mean(x[0] > 3, 1)};
                        }};
  const Program after_product{"matmul, then int64",
                              [](auto& x) { return where(x[2] > 0, matmul(x[0], x[1]), 0); }};
  table.add("integers.fused",
            {{chain, {ids, {{72}, float32, dense(), uniform(-9, 9)}, {{35, 1}, int32}}},
             {counted, {ids}},
             {after_product, {{{35, 8}}, {{8, 72}}, ids}}});
}

}  // namespace

void add_integers(Table& table) {
  for (const DType dtype : {int32, int64}) {
    table.add_scenario(name("integers", dtype, "operations"), [=] { every_operation(dtype); });
  }
  table.add_scenario("integers.conversions", conversions);
  table.add_scenario("integers.numbers", numbers);
  // Each of these is long enough to be split into parts.
  table.add_scenario("reduce_int64.rows", [] { reductions(2, 140'001, false); });
  table.add_scenario("reduce_int64.columns", [] { reductions(22, 6001, true); });
  add_fused(table);
}

}  // namespace tenslet::cases
