// Tensors past 2^31 elements. The device builds each from a column and a row, and the reference
// works out only the last rows, among which that boundary lies, or a summary of all of them.
#include <gtest/gtest.h>

#include <tenslet/tenslet.hpp>

#include "cases/harness/compare.hpp"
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

/// Each result depends on every element, or on every row.
Cases summaries() {
  const Program total{
      "sum of all in int32", [](auto& x) { return sum((x[0] + x[1]).to(int32)); },
      [](auto& x) { return sum(x[0].to(int32)) * int{width} + sum(x[1].to(int32)) * int{height}; }};
  // A softmax does not change when a number is added to its row.
  const Program shares{"the least of each column of a softmax",
                       [](auto& x) { return min(softmax(x[0] + x[1]), 0); },
                       [](auto& x) { return softmax(x[1]); }};
  const Program down{"softmax down the columns",
                     [](auto& x) { return softmax(x[0] + x[1], 0).slice(0, -tail).clone(); },
                     [](auto& x) {
                       return softmax(x[0], 0).slice(0, -tail).expand({tail, width});
                     }};
  const Program one_row{
      "log_softmax of one row",
      [](auto& x) { return log_softmax((x[0] + x[1]).reshape({-1})).slice(0, -width).clone(); },
      [](auto& x) {
        const auto last = log_softmax(x[0].to(float32), 0).select(0, -1);
        return (last + log_softmax(x[1].to(float32))).to(bfloat16);
      }};
  const Program written{"+= on a misaligned view",
                        [](auto& x) {
                          const auto big = x[0] + x[1];
                          big.slice(1, 1) += x[0];
                          return big.slice(0, -tail).slice(1, 1).clone();
                        },
                        [](auto& x) { return x[0].slice(0, -tail) * 2 + x[1].slice(0, 1); }};
  Cases cases;
  for (const Program& program : {total, shares, down, one_row, written}) {
    cases.push_back({program, column_and_row()});
  }
  return cases;
}

/// Bytes, of which one WebGPU buffer may hold this many. Any device is right, or says that it is
/// too small.
void bytes_are_right_or_refused() {
  const std::vector<Input> inputs = column_and_row();
  const Sample column(inputs[0], 0);
  const Sample row(inputs[1], 1);
  try {
    const Tensor is_less = upload(column).view < upload(row).view;
    const Result last = download(is_less.slice(0, -tail));
    const Result counts = download(sum(is_less, -1).slice(0, -tail));
    if (!checks_values()) return;
    const reference::Array expected = column.array.slice(0, -tail) < row.array;
    EXPECT_EQ(compare(last, expected), "");
    EXPECT_EQ(compare(counts, sum(expected, -1)), "");
  } catch (const OutOfMemoryError& error) {
    EXPECT_NE(std::string_view(error.what()).find("2.00 GiB"), std::string_view::npos)
        << error.what();
    EXPECT_EQ(compare(download(upload(row).view), row.array), "");
  }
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
  Cases cases = summaries();
  cases.insert(cases.end(),
               {by_rows("abs", [](const auto& big, auto&) { return abs(big); }),
                by_rows("to int8", [](const auto& big, auto&) { return big.to(int8); }),
                by_rows("sum", [](const auto& big, auto&) { return sum(big, -1); }),
                by_rows("softmax", [](const auto& big, auto&) { return softmax(big); }),
                by_rows("layer_norm", [](const auto& big, auto&) { return layer_norm(big); }),
                {columns, column_and_row()},
                {everything, column_and_row()},
                {turned, column_and_row()},
                {lookup, column_and_row({last_ids})}});
  table.add("past_2_31.large_memory_bound", cases);
  table.add_scenario("buffers.large_bytes_are_right_or_refused", bytes_are_right_or_refused);
}

void add_products(Table& table) {
  const Program outer{"linear into a big result",
                      [](auto& x) { return linear(x[0], x[1]).slice(0, -tail).clone(); },
                      [](auto& x) { return linear(x[0].slice(0, -tail), x[1]); }};
  const auto of_big = [](const auto& big, auto& x) { return linear(big, x[2]); };
  // Only the last element is 10, so only it counts.
  const Program dot{"a depth past 2^31",
                    [](auto& x) {
                      const auto big = (x[0] + x[1]).reshape({-1});
                      return matmul((big == 10).to(bfloat16), big);
                    },
                    [](auto& x) { return max(x[0]) + max(x[1]); }};
  const Program turned{
      "a big transposed operand",
      [](auto& x) { return matmul((x[0] + x[1]).T(), x[2]).slice(0, -tail).clone(); },
      [](auto& x) { return matmul((x[0] + x[1].slice(0, -tail)).T(), x[2]); }};
  table.add("matmul.large_past_2_31",
            {{dot, column_and_row()},
             {turned, column_and_row({{{height, 16}, bfloat16, dense(), whole_units()}})},
             {outer, {{{height, 16}, bfloat16}, {{width, 16}, bfloat16}}},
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
