// Tensors past 2^31 elements. The device builds each from a column and a row, and the reference
// works out only the last rows, among which that boundary lies.
#include "cases/harness/table.hpp"

namespace tenslet::cases {
namespace {

constexpr std::int64_t height = 32'745;
constexpr std::int64_t width = 65'600;
constexpr std::int64_t tail = 12;
static_assert((height - tail) * width < (1LL << 31) && (height - 1) * width > (1LL << 31));

/// Small integers, with the greatest last. Their sums are exact.
Values ending_high() {
  return [values = whole_units()](const Place& place) {
    return place.row == height - 1 || place.column == width - 1 ? 5 : values(place);
  };
}

std::vector<Input> column_and_row(const std::vector<Input>& more = {}) {
  std::vector<Input> inputs{{{height, 1}, bfloat16, dense(), ending_high()},
                            {{width}, bfloat16, dense(), ending_high()}};
  inputs.insert(inputs.end(), more.begin(), more.end());
  return inputs;
}

/// `function` takes the big matrix and the inputs, and must treat each row alone.
template <class Function>
Case by_rows(const char* label, Function function, const std::vector<Input>& more = {}) {
  return {{label, [=](auto& x) { return function(x[0] + x[1], x).slice(0, -tail).clone(); },
           [=](auto& x) { return function(x[0].slice(0, -tail) + x[1], x); }},
          column_and_row(more)};
}

void add_memory_bound(Table& table) {
  const Program columns{"argmax over the rows", [](auto& x) { return argmax(x[0] + x[1], 0); },
                        [](auto& x) { return argmax(x[0]).expand({width}); }};
  const Program everything{"max of all", [](auto& x) { return max(x[0] + x[1]); },
                           [](auto& x) { return max(x[0]) + max(x[1]); }};
  const Program turned{"transposed copy",
                       [](auto& x) { return (x[0] + x[1]).T().contiguous().slice(0, -80).clone(); },
                       [](auto& x) { return (x[0] + x[1].slice(0, -80)).T(); }};
  const Program lookup{"embedding", [](auto& x) { return embedding(x[2], x[0] + x[1]); },
                       [](auto& x) { return embedding(x[2], x[0]) + x[1]; }};
  const Input last_ids{{tail}, int32, dense(), integers(height - tail, height - 1)};
  // One test, so that shards do not hold several of these at once.
  table.add("past_2_31.large_memory_bound",
            {by_rows("abs", [](const auto& big, auto&) { return abs(big); }),
             by_rows("to int8", [](const auto& big, auto&) { return big.to(int8); }),
             by_rows("sum", [](const auto& big, auto&) { return sum(big, -1); }),
             by_rows("softmax", [](const auto& big, auto&) { return softmax(big); }),
             by_rows("layer_norm", [](const auto& big, auto&) { return layer_norm(big); }),
             {columns, column_and_row()},
             {everything, column_and_row()},
             {turned, column_and_row()},
             {lookup, column_and_row({last_ids})}});
}

void add_products(Table& table) {
  const Program outer{"linear into a big result",
                      [](auto& x) { return linear(x[0], x[1]).slice(0, -tail).clone(); },
                      [](auto& x) { return linear(x[0].slice(0, -tail), x[1]); }};
  const auto of_big = [](const auto& big, auto& x) { return linear(big, x[2]); };
  table.add("matmul.large_past_2_31", {{outer, {{{height, 16}, bfloat16}, {{width, 16}, bfloat16}}},
                                       by_rows("linear of a big operand", of_big,
                                               {{{24, width}, bfloat16, dense(), whole_units()}})});

  const auto as_queries = [](const auto& big, auto& x) {
    return attention(big.reshape({1, -1, width / 64, 64}), x[2], x[3]).squeeze(0);
  };
  const Input keys{{1, 1, 6, 64}, bfloat16};
  table.add("attention.large_past_2_31", {by_rows("attention", as_queries, {keys, keys})});
}

}  // namespace

void add_large(Table& table) {
  add_memory_bound(table);
  add_products(table);
}

}  // namespace tenslet::cases
