// Plans the two GEMM kernels that use no tensor cores: kernels/gemm_simt.cuh and gemm_skinny.cuh.
#include "backends/cuda/plan/gemm.hpp"
#include "base/arithmetic.hpp"

namespace tenslet::cuda {
namespace {

struct Tile {
  int m;
  int n;
  int k;
  int thread_m;
  int thread_n;
  /// The warps that share the steps of k, each with the whole tile.
  int slices;
  int resident;
  /// One multiprocessor's multiply-adds in a nanosecond.
  double rate;

  int threads() const { return slices * (m / thread_m) * (n / thread_n); }
  int shared_bytes() const {
    const int stages = 2 * (k * (m + n) + 64);
    return slices * std::max(stages, slices > 1 ? m * n : 0) * static_cast<int>(sizeof(float));
  }
};

// The rates and the nanoseconds are fitted to tenslet_sweep's times for 27 problems on an H200.
constexpr auto all_tiles = std::to_array<Tile>({
    {128, 128, 8, 16, 8, 1, 2, 206},
    {128, 64, 16, 8, 8, 1, 3, 196},
    {64, 64, 8, 8, 8, 1, 6, 188},
    {64, 64, 16, 8, 4, 1, 4, 169},
    {32, 32, 32, 4, 4, 1, 4, 142},
    {64, 64, 8, 16, 8, 4, 2, 195},
    {32, 64, 16, 8, 8, 4, 2, 176},
    {32, 64, 16, 8, 8, 8, 1, 164},
    {32, 32, 16, 8, 4, 4, 3, 154},
    {32, 32, 16, 8, 4, 8, 2, 154},
    {16, 32, 16, 4, 4, 8, 2, 119},
});
/// For each element of a k-major operand, which is transposed on its way to shared memory.
constexpr double transpose_time = 0.012;
/// For each sum that a block holds at the end.
constexpr double store_time = 0.1;
/// A step of a warp that has nothing to hide behind: its loads, and each of a thread's multiplies.
constexpr double fetch_time = 540;
constexpr double multiply_time = 0.28;
/// A block's start and end take as long as this many such steps.
constexpr double idle_steps = 2.6;
/// A shorter kernel gains more by starting early than it loses by uneven placement.
constexpr double least_balanced_time = 15000;

std::int64_t rounds_of(const Gemm& gemm, const Tile& tile, const Target& target) {
  return ceil_div(gemm.tiles(tile.m, tile.n), target.multiprocessors);
}

double estimated_time(const Gemm& gemm, const Tile& tile, const Target& target) {
  constexpr int schedulers = 4;
  std::int64_t rounds = rounds_of(gemm, tile, target);
  // Two blocks that start together end together, and the next two take their place.
  if (tile.resident == 2 && rounds > 2) rounds = round_up(rounds, 2);
  const std::int64_t steps = gemm.steps(tile.k);
  const int transposed_lines =
      (is_k_major(gemm.a) ? tile.m : 0) + (is_k_major(gemm.b) ? tile.n : 0);
  const double step = tile.k * (tile.m * tile.n / tile.rate + transposed_lines * transpose_time);
  const double block =
      static_cast<double>(round_up(steps, std::min(tile.slices, schedulers))) * step +
      tile.slices * tile.m * tile.n * store_time;
  const double latency = (static_cast<double>(ceil_div(steps, tile.slices)) + idle_steps) *
                         (fetch_time + tile.thread_m * tile.thread_n * tile.k * multiply_time);
  return soft_maximum({static_cast<double>(rounds) * block,
                       static_cast<double>(ceil_div(rounds, tile.resident)) * latency});
}

/// Blocks that start before the last kernel has ended take whatever room is free, and so crowd on
/// some multiprocessors, which costs up to 40%. Asking for more shared memory leaves each room for
/// no more than its share.
int requested_shared_bytes(const Gemm& gemm, const Tile& tile, const Target& target) {
  const std::int64_t share = rounds_of(gemm, tile, target);
  if (target.architecture < 90 || share > tile.resident ||
      estimated_time(gemm, tile, target) < least_balanced_time) {
    return tile.shared_bytes();
  }
  return std::max(tile.shared_bytes(), shared_budget(target, static_cast<int>(share) + 1) + 1024);
}

/// Whether vectors of `length` elements along the last axis are aligned, and never cross its end.
bool is_vectorizable(const View& view, int length) {
  return view.shape[-1] % length == 0 &&
         rows_align_to(view, length * static_cast<int>(size_of(view.dtype)));
}

}  // namespace

void add_gemm_simt(const Gemm& gemm, const Planning& planning) {
  const Target& target = planning.target;
  std::vector<Tile> candidates(all_tiles.begin(), all_tiles.end());
  std::erase_if(candidates, [&](const Tile& tile) {
    // Patches' addresses take the registers that the most sums would need.
    return (gemm.patches && tile.thread_m > 8) || tile.shared_bytes() > target.shared_bytes;
  });
  const Tile tile = choose(candidates, planning, [&](const Tile& candidate) {
    return estimated_time(gemm, candidate, target);
  });

  const bool a_dense = is_vectorizable(as_stored(gemm.a), 4);
  const bool b_dense = is_vectorizable(as_stored(gemm.b), 4);
  // One warp that loads a whole tile an element at a time needs more registers.
  const int resident =
      tile.slices > 1 && !(a_dense && b_dense) ? std::max(tile.resident - 1, 1) : tile.resident;

  ConfigPrinter config = gemm_config(gemm, {tile.m, tile.n, tile.k}, 4);
  config.number("thread_m", tile.thread_m)
      .number("thread_n", tile.thread_n)
      .number("slices", tile.slices)
      .flag("a_dense", a_dense)
      .flag("b_dense", b_dense)
      .number("shared_bytes", tile.shared_bytes());
  Step step{.name = fmt::format("{}_simt_{}x{}x{}{}", gemm_kind(gemm), tile.m, tile.n, tile.k,
                                tile.slices > 1 ? fmt::format("_sliced{}", tile.slices) : ""),
            .header = "gemm_simt.cuh",
            .definitions = config.instantiate("GemmSimt"),
            .grid = {gemm.tiles(tile.m, tile.n), 1, 1},
            .threads = tile.threads(),
            .resident_blocks = resident,
            .shared_bytes = requested_shared_bytes(gemm, tile, target)};
  add_problem(step.parameters, gemm, {tile.m, tile.n, tile.k},
              std::int64_t{target.multiprocessors} * tile.resident, target);
  planning.plan.steps.push_back(std::move(step));
}

void add_gemm_skinny(const Gemm& gemm, const Planning& planning) {
  const bool k_major = is_k_major(gemm.b);
  const int widest = gemm.b.dtype == float32 ? 4 : 8;
  const bool wide =
      is_vectorizable(as_stored(gemm.b), widest) && (!k_major || is_vectorizable(gemm.a, widest));
  const int tile_m = gemm.m() == 1 ? 1 : gemm.m() <= 4 ? 4 : 8;
  // Along k, four columns share each read of a. Along n, a block reads whole 32-byte sectors.
  const int tile_n = k_major ? 4 : 2 * widest;
  const int threads = k_major ? 128 : 256;

  ConfigPrinter config = gemm_config(gemm, {tile_m, tile_n, 1}, 1);
  config.number("threads", threads).number("vector_width", wide ? widest : 1);
  Step step{.name = fmt::format("gemm_skinny_{}x{}", tile_m, tile_n),
            .header = "gemm_skinny.cuh",
            .definitions = config.instantiate("GemmSkinny"),
            .grid = {gemm.tiles(tile_m, tile_n), 1, 1},
            .threads = threads};
  add_problem(step.parameters, gemm, {tile_m, tile_n, 1}, planning.target.multiprocessors,
              planning.target);
  planning.plan.steps.push_back(std::move(step));
}

}  // namespace tenslet::cuda
