#include "backends/webgpu/plan/radix_sort.hpp"

#include <string>
#include <utility>

namespace tenslet::webgpu {
namespace {

using common::RadixGeometry;

// As shaders/sort_scatter.wgsl has them.
static_assert(RadixGeometry::digit_values == max_threads);
constexpr std::int64_t workgroup_bytes = std::int64_t{4} * max_threads * (1 + max_threads / 32);

constexpr std::int64_t min_share = std::int64_t{2} * max_threads;
/// Each workgroup reads the histograms of all in its row.
constexpr std::int64_t max_workgroups = 256;

}  // namespace

RadixSort::RadixSort(std::int64_t rows, std::int64_t length, const Planning& planning)
    : planning_(planning),
      geometry_(rows, length, min_share, max_workgroups),
      current_(reserve_lists()),
      spare_(reserve_lists()),
      counts_(planning.plan.scratch(uint32, {rows, geometry_.blocks, max_threads})) {}

RadixSort::Lists RadixSort::reserve_lists() const {
  const Shape shape{geometry_.rows, geometry_.length};
  return {planning_.plan.scratch(uint32, shape), planning_.plan.scratch(uint32, shape)};
}

void RadixSort::add_lists(Space& space) const {
  space.add_list("keys", current_.keys);
  space.add_list("values", current_.values);
}

void RadixSort::add_passes(int bits) {
  for (int shift = 0; shift < bits; shift += RadixGeometry::digit_bits) {
    Space space;
    add_lists(space);
    space.add_list("sorted_keys", spare_.keys);
    space.add_list("sorted_values", spare_.values);
    space.add_list("counts", counts_);
    const auto add = [&](const std::string& name, Labels read, Labels written) {
      Step& step = add_step(name, name + ".wgsl", space.with_only(read, written), planning_);
      step.add_parameter("length", geometry_.length);
      step.add_parameter("blocks", geometry_.blocks);
      step.add_parameter("share", geometry_.share);
      step.add_parameter("shift", shift);
      step.set_packets_per_thread(geometry_.share / max_threads + geometry_.blocks);
      step.set_grid(geometry_.rows * geometry_.blocks, max_threads, workgroup_bytes);
    };
    add("sort_histogram", {"keys"}, {"counts"});
    add("sort_scatter", {"keys", "values", "counts"}, {"sorted_keys", "sorted_values"});
    std::swap(current_, spare_);
  }
}

}  // namespace tenslet::webgpu
