// The first step of attention's gradients: the QueryTerms of every query. Eight lanes take a query,
// in vectors of `vector_width` elements that are adjacent, aligned, and wholly inside or outside.
#pragma once

#include "attention_weights.cuh"

namespace tenslet {

template <class Config>
struct AttentionPreprocess {
  static constexpr int lanes = 8;

  struct Parameters {
    Heads out;
    Heads out_gradient;
    TermTable table;
    /// Its row tiles are this kernel's blocks, and cover the padding.
    AttentionProblem problem;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    using T = typename Config::Element;
    using Chunk = Vector<T, Config::vector_width>;
    const AttentionProblem& problem = parameters.problem;
    const RowTile tile = problem.tile_of_block<Config>();
    const int query = tile.first_row + static_cast<int>(threadIdx.x / lanes);
    const int lane = static_cast<int>(threadIdx.x % lanes);
    const int row = min(query, problem.queries - 1);
    const T* out = parameters.out.template row_of<T>(tile.batch, tile.head, row);
    const T* gradient = parameters.out_gradient.template row_of<T>(tile.batch, tile.head, row);
    const float* pair = problem.statistics.row_of<float>(tile.batch, tile.head, row);

    launch_dependents();
    grid_dependency_wait();
    const float reference = pair[0];
    const float log_total = pair[problem.statistics.column_stride];
    float delta = 0;
#pragma unroll
    for (int first = 0; first < Config::value_dim; first += lanes * Config::vector_width) {
      const int column = first + lane * Config::vector_width;
      if (column >= problem.value_dim) continue;
      const Chunk a = reinterpret_cast<const Chunk&>(out[column * parameters.out.column_stride]);
      const Chunk b =
          reinterpret_cast<const Chunk&>(gradient[column * parameters.out_gradient.column_stride]);
#pragma unroll
      for (int at = 0; at < Config::vector_width; ++at)
        delta = fmaf(to_float(a[at]), to_float(b[at]), delta);
    }
#pragma unroll
    for (int distance = 1; distance < lanes; distance *= 2) {
      delta += __shfl_xor_sync(all_lanes, delta, distance);
    }
    if (lane != 0) return;

    QueryTerms terms{.offset = infinity()};
    if (query < problem.queries) {
      const float offset = ScoreMask<Config>::is_additive ? log_total : reference + log_total;
      terms = {offset * log2_e, delta, reference};
      if constexpr (Config::dropout) {
        terms.seed =
            problem.dropout.seed(problem.sequence(tile.batch, tile.head) * problem.queries + query);
      }
    }
    parameters.table.of(problem, tile.batch, tile.head)[query] = terms;
  }
};

}  // namespace tenslet
