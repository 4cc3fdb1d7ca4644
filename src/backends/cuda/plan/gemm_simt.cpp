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
  int resident;
  /// Roughly its rate on a large problem on an H200, as a share of the best tile's.
  double efficiency;

  int shared_bytes() const { return 2 * k * (m + 4 + n + 4) * static_cast<int>(sizeof(float)); }
};

constexpr std::array<Tile, 4> all_tiles{{
    {128, 128, 8, 16, 8, 2, 1},
    {128, 64, 16, 8, 8, 3, 0.96},
    {64, 64, 16, 8, 4, 4, 0.8},
    {32, 32, 32, 4, 4, 4, 0.45},
}};

/// Whether vectors of `length` elements along the last axis are aligned, and never cross its end.
bool is_vectorizable(const View& view, int length) {
  return view.shape[-1] % length == 0 &&
         rows_align_to(view, length * static_cast<int>(size_of(view.dtype)));
}

}  // namespace

void add_gemm_simt(const Gemm& gemm, const Planning& planning) {
  const Target& target = planning.target;
  std::vector<Tile> candidates(all_tiles.begin(), all_tiles.end());
  // Patches' addresses take the registers that the widest tiles would need.
  std::erase_if(candidates,
                [&](const Tile& tile) { return gemm.patches && tile.n > Patches::panel; });
  const Tile tile = choose(candidates, planning, [&](const Tile& candidate) {
    const auto rounds = ceil_div(gemm.tiles(candidate.m, candidate.n), target.multiprocessors);
    return static_cast<double>(rounds * candidate.m * candidate.n) / candidate.efficiency;
  });

  ConfigPrinter config = gemm_config(gemm, {tile.m, tile.n, tile.k}, 4);
  config.number("thread_m", tile.thread_m)
      .number("thread_n", tile.thread_n)
      .flag("a_dense", is_vectorizable(as_stored(gemm.a), 4))
      .flag("b_dense", is_vectorizable(as_stored(gemm.b), 4))
      .number("shared_bytes", tile.shared_bytes());
  Step step{.name = fmt::format("{}_simt_{}x{}", gemm_kind(gemm), tile.m, tile.n),
            .header = "gemm_simt.cuh",
            .definitions = config.instantiate("GemmSimt"),
            .grid = {gemm.tiles(tile.m, tile.n), 1, 1},
            .threads = tile.m / tile.thread_m * (tile.n / tile.thread_n),
            .resident_blocks = tile.resident,
            .shared_bytes = tile.shared_bytes()};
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
