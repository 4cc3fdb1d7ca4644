// Sort, Search and Scan, on both sides of each switch between their kernels.
#include <tenslet/sorting.hpp>

#include "cases/harness/table.hpp"

namespace tenslet::cases {
namespace {

/// With many ties, and every byte of a key in use. Floats have NaN, infinities and both zeros.
Values keys(DType dtype) {
  if (dtype == bool_) return {};
  if (dtype == int64) return sprinkled(integers(-(1LL << 50), 1LL << 50), -7, 0.2);
  if (dtype == int32) return sprinkled(integers(-(1LL << 31), (1LL << 31) - 1), -7, 0.2);
  return [plain = magnitudes(-9, 9)](const Place& place) {
    constexpr double special[] = {not_a_number, -not_a_number, infinity, -infinity, 0.0, -0.0, 3};
    const auto choice = static_cast<std::size_t>(place.random() * 100'003) % 1000;
    return choice < 3 * std::size(special) ? special[choice % std::size(special)] : plain(place);
  };
}

Case selecting(Input x, std::int64_t k, bool largest = true, int axis = -1) {
  if (!x.values) x.values = keys(x.dtype);
  const auto function = [=](auto& in) {
    const auto [values, indices] = topk(in[0], k, axis, largest);
    return std::vector{values, indices};
  };
  return {.program = {fmt::format("topk k={} largest={} axis={}", k, largest, axis), function},
          .inputs = {x},
          .signed_zeros = true};
}

Case sorting(const Input& x, bool descending = false, int axis = -1) {
  return selecting(x, x.shape[axis], descending, axis);
}

/// Looks for the elements of one row, or of each, in that row sorted, of which it takes every
/// `step`th.
Case searching(DType dtype, const Shape& shape, bool right, std::int64_t step = 1) {
  const auto function = [=](const Tensors& in) {
    return searchsorted(sort(in[0]).values.slice(-1, 0, shape[-1], step), in[0], {.right = right});
  };
  const auto expect = [=](const Arrays& in) {
    const auto sorted = topk(in[0], shape[-1], -1, false).values;
    const auto elements = sorted.slice(-1, 0, shape[-1], step).unsqueeze(-2);
    const auto values = in[0].unsqueeze(-1);
    const auto is_less = [](const auto& a, const auto& b) {
      return logical_or(a < b, logical_and(a == a, b != b));
    };
    const auto precedes =
        right ? logical_not(is_less(values, elements)) : is_less(elements, values);
    return sum(precedes, -1).to(int32);
  };
  return {{fmt::format("searchsorted right={} step={}", right, step), function, expect},
          {{shape, dtype, dense(), keys(dtype)}}};
}

void add_searches(Table& table, DType dtype) {
  table.add(name("searchsorted", dtype, "lengths"),
            {searching(dtype, {700}, false), searching(dtype, {1100}, true, 3),
             searching(dtype, {9, 64}, true), searching(dtype, {9, 65}, false, 100)});
}

void add_sorts(Table& table, DType dtype) {
  table.add(name("sort", dtype, "kernels"),
            {sorting({{7, 100}, dtype}), selecting({{3, 5000}, dtype}, 20),
             sorting({{2, 4500}, dtype}, true)});

  Cases switches;
  for (const std::int64_t length : {1, 2, 3, 8, 9, 256, 257, 1024, 1025, 2048, 2049, 4096, 4097}) {
    switches.push_back(sorting({{length < 100 ? 301 : 5, length}, dtype}, length % 2 == 0));
  }
  for (const auto& [length, k] : {std::pair{512, 8},
                                  {513, 8},
                                  {639, 40},
                                  {640, 40},
                                  {16'384, 1},
                                  {16'385, 1},
                                  {4097, 512},
                                  {4097, 513},
                                  {20'000, 1024},
                                  {20'000, 1025}}) {
    switches.push_back(selecting({{3, length}, dtype}, k, k % 2 == 0));
  }
  switches.push_back(sorting({{114'688}, dtype}));
  switches.push_back(sorting({{262'145}, dtype}, true));
  table.add(name("sort", dtype, "large_switches"), switches);
}

void add_sort_layouts(Table& table) {
  const auto rising = [](const Place& place) { return static_cast<double>(place.column); };
  table.add("sort.orders", {selecting({{2, 5000}, float32, dense(), rising}, 20),
                            selecting({{2, 5000}, float32, dense(), constant(1)}, 20),
                            selecting({{2, 5000}, float32, dense(), units()}, 1025, false)});
  table.add("sort.layouts", {sorting({{6, 33, 5}, float16, odd_pitch()}, true, 1),
                             selecting({{700, 6}, float32, stepped()}, 3, false, 0),
                             sorting({{4100, 3}, int64, shifted()}, false, 0),
                             sorting({{9, 4}, float32, repeated(1)})});
  table.add("sort.large_shapes",
            {sorting({{4096, 128}}), sorting({{1024, 1024}, bfloat16}), selecting({{8192, 64}}, 8),
             selecting({{16, 152'064}, float32, dense(), units()}, 50), sorting({{70'001, 6}}),
             sorting({{500, 4200}, int32}), sorting({{3'000'001}}),
             selecting({{3'000'001}, float32, dense(), units()}, 50)});
}

/// The last input is the result's gradient.
Case reverse_sum(const Input& x, int axis) {
  const auto function = [=](auto& in) { return cumsum(in[0], axis); };
  const auto expect = [=](const Arrays& in) {
    return Arrays{function(in), cumsum(in[1], axis, true)};
  };
  return {differentiated(fmt::format("cumsum axis={}", axis), 1, function, expect),
          {x, {x.shape, x.dtype, x.layout}}};
}

Case summing(const Input& x, int axis = -1) {
  return {{fmt::format("cumsum axis={}", axis), [=](auto& in) { return cumsum(in[0], axis); }},
          {x}};
}

/// Every kind of Scan that the dtype has.
Cases scans(const Shape& shape, DType dtype, int axis) {
  const Program extremes{fmt::format("cummax and cummin axis={}", axis), [=](auto& in) {
                           const auto [greatest, at_greatest] = cummax(in[0], axis);
                           const auto [least, at_least] = cummin(in[0], axis);
                           return std::vector{greatest, at_greatest, least, at_least};
                         }};
  const Program product{fmt::format("cumprod axis={}", axis),
                        [=](auto& in) { return cumprod(in[0], axis); }};
  const double rarely = 1 / static_cast<double>(shape[axis]);
  const Values terms = dtype == int64 ? integers(-(1LL << 36), 1LL << 36) : Values();
  // A few factors of three keep a product finite, and exact.
  const auto odd = [signs = integers(0, 1)](const Place& place) { return 2 * signs(place) - 1; };
  const Values factors = sprinkled(odd, 3, rarely);
  const Values candidates =
      is_float(dtype) ? sprinkled(integers(-200, 200), not_a_number, rarely / 2) : keys(dtype);
  Cases all{summing({shape, dtype, dense(), terms}, axis),
            {extremes, {{shape, dtype, dense(), candidates}}},
            {product, {{shape, dtype, dense(), factors}}}};
  if (!is_float(dtype)) return all;
  const Program logarithms{fmt::format("logcumsumexp axis={}", axis),
                           [=](auto& in) { return logcumsumexp(in[0], axis); }};
  all.push_back({logarithms, {{shape, dtype, dense(), sprinkled(units(100), -infinity, 0.3)}}});
  return all;
}

void add_scans(Table& table, DType dtype) {
  table.add(name("scan", dtype, "kinds"), scans({5, 300}, dtype, -1));
  table.add(name("scan", dtype, "large_segments"), scans({2, 16'385}, dtype, -1));
  table.add(name("scan", dtype, "large_columns"), scans({300, 70}, dtype, 0));
}

void add_scan_layouts(Table& table) {
  table.add(
      "scan.layouts",
      {reverse_sum({{2, 20'000}}, -1), reverse_sum({{200, 9}}, 0), summing({{20'000}, bool_}),
       summing({{5, 33, 6}, bfloat16, stepped()}, 1), summing({{40, 3}, float32, repeated(0)}, 0)});
  Cases switches;
  for (const std::int64_t length : {1, 2, 7, 64, 65, 256, 257, 2048, 2049, 16'384, 16'385}) {
    switches.push_back(reverse_sum({{length < 100 ? 301 : 3, length}}, -1));
  }
  for (const Shape& shape : {Shape{64, 4}, {65, 4}, {65, 3}, {70, 70'001}, {300'001, 4}}) {
    switches.push_back(summing({shape, float32, dense(), whole_units()}, 0));
  }
  switches.push_back(summing({{5'000'001}, int32}));
  switches.push_back(summing({{70'001, 5}}));
  table.add("scan.large_switches", switches);
}

}  // namespace

void add_sorting(Table& table) {
  for (const DType dtype : {float32, float16, bfloat16, int32, int64, bool_}) {
    add_sorts(table, dtype);
    add_searches(table, dtype);
    add_scans(table, dtype);
  }
  add_sort_layouts(table);
  add_scan_layouts(table);
}

}  // namespace tenslet::cases
