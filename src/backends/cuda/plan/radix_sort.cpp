#include "backends/cuda/plan/radix_sort.hpp"

#include <utility>

#include "base/check.hpp"

namespace tenslet::cuda {
namespace {

using common::RadixGeometry;

constexpr std::int64_t digit_values = RadixGeometry::digit_values;
/// Where each block reads the counts of all, the traffic grows with the square of their number.
constexpr std::int64_t max_unscanned_blocks = 64;

}  // namespace

RadixSort::RadixSort(const Planning& planning, std::int64_t rows, std::int64_t length, bool is_wide,
                     const Tiling& tiling)
    : planning_(planning),
      tiling_(tiling),
      geometry_(rows, length, tiling.items * digit_values, tiling.max_blocks),
      is_wide_(is_wide),
      scans_counts_(tiling.scans_counts && geometry_.blocks > max_unscanned_blocks),
      from_(reserve_entries()),
      to_(reserve_entries()),
      counts_(planning.plan.scratch(int32, {rows * digit_values, geometry_.blocks})),
      scanned_counts_(scans_counts_ ? planning.plan.scratch(int32, counts_.shape) : counts_) {}

Place RadixSort::reserve_entries() const {
  return planning_.plan.reserve(geometry_.rows * geometry_.length * (is_wide_ ? 16 : 8));
}

std::string RadixSort::pass_type() const {
  return fmt::format("SortPass<{}, {}, {}>", is_wide_ ? "u64" : "u32", tiling_.items,
                     scans_counts_);
}

Step RadixSort::plain_step(const char* name, const char* kernel) const {
  return {.name = name,
          .header = "sort.cuh",
          .definitions = fmt::format("using Kernel = {}<{}>;", kernel, pass_type())};
}

void RadixSort::add_step(Step step, const View& counts) const {
  step.threads = digit_values;
  step.resident_blocks = tiling_.resident_blocks;
  step.grid[0] = geometry_.rows * geometry_.blocks;
  for (const Place& place : {from_, to_, counts.place}) step.parameters.add_address(place);
  for (const std::int64_t value : {geometry_.length, geometry_.share}) {
    if (is_wide_) {
      step.parameters.add(value);
    } else {
      step.parameters.add(static_cast<std::uint32_t>(value));
    }
  }
  step.parameters.add(static_cast<std::uint32_t>(geometry_.blocks));
  step.parameters.add(static_cast<std::uint32_t>(sorted_bits_));
  planning_.plan.steps.push_back(std::move(step));
}

void RadixSort::add_pass(Step count, Step place) {
  add_step(std::move(count), counts_);
  if (scans_counts_) add_steps(ir::Scan{}, planning_.with({&counts_, 1}, {&scanned_counts_, 1}));
  add_step(std::move(place), scanned_counts_);
  std::swap(from_, to_);
  sorted_bits_ += RadixGeometry::digit_bits;
}

}  // namespace tenslet::cuda
