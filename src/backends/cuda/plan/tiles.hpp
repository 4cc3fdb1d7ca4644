// What the planners of the tiled kernels, GEMM and attention, have in common.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "backends/cuda/plan/families.hpp"
#include "base/check.hpp"

namespace tenslet::cuda {

inline constexpr int warp_threads = 32;
inline constexpr int warpgroup_threads = 128;
/// Of an mbarrier.
inline constexpr int barrier_bytes = 8;

/// One warpgroup multiply, of 64 x n.
struct Wgmma {
  DType dtype;
  /// Differs from a's only between the two kinds of FP8.
  DType b_dtype = dtype;
  int n;
  bool a_in_registers = false;
  bool a_k_major = true;
  bool b_k_major = true;
};

/// The threads of a Hopper kernel: warpgroups that consume, then a producer.
struct WarpRoles {
  int consumers;
  /// Blocks to a multiprocessor. More than one only with one consumer.
  int resident;

  /// A whole warpgroup for the producer is worth its threads only for the registers it gives up.
  bool rebalances() const { return consumers > 1; }
  int threads() const {
    return consumers * warpgroup_threads + (rebalances() ? warpgroup_threads : warp_threads);
  }
  int consumer_registers() const {
    if (rebalances()) return consumers == 2 ? 232 : 160;
    return resident == 1 ? 255 : resident == 2 ? 168 : 128;
  }
};

/// Prints the `Config` struct that a kernel is instantiated with.
class ConfigPrinter {
 public:
  ConfigPrinter& number(std::string_view name, std::int64_t value);
  ConfigPrinter& flag(std::string_view name, bool value);
  ConfigPrinter& type(std::string_view name, std::string_view value);
  /// Adds a type of the kind that kernels/wgmma.cuh describes.
  ConfigPrinter& wgmma(std::string_view name, const Wgmma& wgmma);
  /// Adds what `specialize_warps` needs.
  ConfigPrinter& roles(const WarpRoles& roles);
  /// Adds a declaration that comes before the struct.
  ConfigPrinter& declare(std::string_view text);

  std::string instantiate(std::string_view kernel) const;

 private:
  std::string declarations_;
  std::string members_;
};

/// The fastest path that both the card and the caller allow.
KernelPath usable_path(KernelPath requested, const Target& target);

/// The shared memory that each of `resident` blocks on one multiprocessor may have.
int shared_budget(const Target& target, int resident);

/// The candidate of least `cost`, or whichever runner-up the planning asks for.
template <class Candidate, class Cost>
Candidate choose(std::vector<Candidate> candidates, const Planning& planning, Cost cost) {
  require<UnsupportedError>(!candidates.empty(), "no kernel fits {} bytes of shared memory",
                            planning.target.shared_bytes);
  std::ranges::stable_sort(candidates, {}, cost);
  const auto count = static_cast<int>(candidates.size());
  planning.plan.choices = std::max(planning.plan.choices, count);
  const int choice = planning.plan.choice;
  return candidates[static_cast<std::size_t>(choice < count ? choice : 0)];
}

/// Whether the last axis is contiguous, and every row starts on a multiple of `bytes`.
bool rows_align_to(const View& view, int bytes);

/// Whether TMA and cp.async can read the view as it lies.
bool has_aligned_rows(const View& view);

/// Scratch memory of the view's shape and dtype, with aligned rows.
View aligned_scratch(const View& view, const Planning& planning);

/// The view itself if it has aligned rows. Otherwise a copy that has, made by a step of its own.
View with_aligned_rows(const View& view, const Planning& planning);

void add_copy(const View& from, const View& to, const Planning& planning);

/// The width in bytes of the panels of a SharedTile with such rows.
int panel_bytes(std::int64_t row_bytes);

/// Describes a view with aligned rows, for copies of one panel of a [rows, columns] tile. Along an
/// axis that is broadcast the map has size one.
TensorMap tensor_map(const View& view, int rows, int columns);

}  // namespace tenslet::cuda
