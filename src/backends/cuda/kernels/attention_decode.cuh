// Flash-decoding: attention of one query. Its cost is that of reading the KV cache once, and
// tensor cores would multiply mostly padding. A block takes one head, or with split-KV one range of
// its keys. A team of lanes reads a key and its value in vectors of 16 bytes, straight into
// registers, and has several in flight. Each team keeps an online softmax, and those are joined in
// a fixed order.
//
// Requires rows of whole, aligned vectors, no more of them than a warp has lanes. It has no
// dropout, and saves no statistics.
#pragma once

#include "attention_problem.cuh"
#include "team_reduce.cuh"

namespace tenslet {

/// The weight of `score` beside a `max_score` that is no less, even if both are minus infinity.
TS_DEVICE float weight_below(float max_score, float score) {
  return fast_exp2((score - (max_score == -infinity() ? 0 : max_score)) * log2_e);
}

/// What each split of a head leaves: its weighted values, then their maximum score and total
/// weight.
struct KvSplits {
  float* parts;
  int count;
  int keys;

  TS_DEVICE float* part(const AttentionProblem& problem, const RowTile& tile, int split) const {
    return parts +
           (problem.sequence(tile.batch, tile.head) * count + split) * (problem.value_dim + 2);
  }
};

template <class Config>
struct AttentionDecode {
  using T = typename Config::Element;
  using Mask = typename Config::Mask;
  static constexpr int threads = Config::threads;
  static constexpr int lanes = Config::lanes;
  static constexpr int teams = threads / lanes;
  static constexpr int in_flight = Config::tile_columns / teams;
  static constexpr int width = 16 / sizeof(T);
  using Chunk = Vector<T, width>;

  struct Parameters {
    Heads q;
    Heads k;
    Heads v;
    Heads out;
    AttentionProblem problem;
    KvSplits splits;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    const AttentionProblem& problem = parameters.problem;
    const RowTile tile = problem.tile_of_block<Config>();
    const int first_key = static_cast<int>(blockIdx.y) * parameters.splits.keys;
    const int key_end = min(first_key + parameters.splits.keys, problem.key_limit<Config>(0));
    grid_dependency_wait();
    launch_dependents();

    const Chunk query =
        read(parameters.q.template row_of<T>(tile.batch, tile.head, 0), problem.dim, true);
    Softmax softmax;
#pragma unroll 1
    for (int key = first_key; key < key_end; key += Config::tile_columns) {
      attend(softmax, parameters, tile, query, key + threadIdx.x / lanes, key_end);
    }

    softmax.raise_max(team_max<threads, threads>(softmax.max_score));
    softmax.sums = team_reduce<threads, teams, lanes>(softmax.sums, [](Sums a, const Sums& b) {
#pragma unroll
      for (int at = 0; at < width; ++at) a.values[at] += b.values[at];
      a.total += b.total;
      return a;
    });
    if (threadIdx.x < lanes && column() < problem.value_dim) store(parameters, tile, softmax);
  }

 private:
  struct Sums {
    float values[width];
    float total;
  };

  struct Softmax {
    float max_score = -infinity();
    Sums sums{};

    TS_DEVICE void raise_max(float higher) {
      const float factor = weight_below(higher, max_score);
      max_score = higher;
      sums.total *= factor;
#pragma unroll
      for (float& value : sums.values) value *= factor;
    }
  };

  TS_DEVICE static int column() { return static_cast<int>(threadIdx.x % lanes) * width; }

  /// This lane's vector of a row, or zeros.
  TS_DEVICE static Chunk read(const T* row, int length, bool exists) {
    uint4 bits{};
    if (exists && column() < length) bits = *reinterpret_cast<const uint4*>(row + column());
    return bit_cast<Chunk>(bits);
  }

  /// Takes in `in_flight` keys, which lie `teams` apart.
  TS_DEVICE static void attend(Softmax& softmax, const Parameters& parameters, const RowTile& tile,
                               const Chunk& query, int first_key, int key_end) {
    const AttentionProblem& problem = parameters.problem;
    Chunk keys[in_flight];
    Chunk values[in_flight];
    Word masks[in_flight];
#pragma unroll
    for (int at = 0; at < in_flight; ++at) {
      const int key = first_key + at * teams;
      const bool exists = key < key_end;
      keys[at] = read(parameters.k.template row_of<T>(tile.batch, tile.column_head, key),
                      problem.dim, exists);
      values[at] = read(parameters.v.template row_of<T>(tile.batch, tile.column_head, key),
                        problem.value_dim, exists);
      if constexpr (!is_same<Mask, void>) {
        const Mask* row = problem.mask.row_of<Mask>(tile.batch, tile.head, 0);
        masks[at] = to_word(row[min(key, key_end - 1) * problem.mask.column_stride]);
      }
    }

    float scores[in_flight];
    float max_score = softmax.max_score;
#pragma unroll
    for (int at = 0; at < in_flight; ++at) {
      float dot = 0;
#pragma unroll
      for (int each = 0; each < width; ++each)
        dot += to_float(query[each]) * to_float(keys[at][each]);
      float score = __fmul_rn(team_sum<threads, lanes>(dot), problem.scale);
      if constexpr (is_same<Mask, bool>) {
        if (masks[at] == 0) score = -infinity();
      } else if constexpr (!is_same<Mask, void>) {
        score += __uint_as_float(masks[at]);
      }
      scores[at] = first_key + at * teams < key_end ? score : -infinity();
      max_score = fmaxf(max_score, scores[at]);
    }

    softmax.raise_max(max_score);
#pragma unroll
    for (int at = 0; at < in_flight; ++at) {
      const float weight = weight_below(max_score, scores[at]);
      softmax.sums.total += weight;
#pragma unroll
      for (int each = 0; each < width; ++each) {
        softmax.sums.values[each] += weight * to_float(values[at][each]);
      }
    }
  }

  TS_DEVICE static void store(const Parameters& parameters, const RowTile& tile,
                              const Softmax& softmax) {
    const AttentionProblem& problem = parameters.problem;
    const Sums& sums = softmax.sums;
    if (parameters.splits.count > 1) {
      float* part = parameters.splits.part(problem, tile, blockIdx.y);
#pragma unroll
      for (int at = 0; at < width; ++at) part[column() + at] = sums.values[at];
      if (threadIdx.x == 0) {
        part[problem.value_dim] = softmax.max_score;
        part[problem.value_dim + 1] = sums.total;
      }
      return;
    }
    const float factor = sums.total == 0 ? 0 : __fdividef(1, sums.total);
    Chunk result;
#pragma unroll
    for (int at = 0; at < width; ++at)
      result[at] = from_float<T>(weighted<Config>(sums.values[at], factor));
    *reinterpret_cast<Chunk*>(parameters.out.template row_of<T>(tile.batch, tile.head, 0) +
                              column()) = result;
  }
};

/// Combines a head's splits, of which a warp has a lane for each. A thread writes one element.
template <class Config>
struct AttentionCombine {
  using T = typename Config::Element;
  using Parameters = typename AttentionDecode<Config>::Parameters;

  TS_DEVICE static void run(const Parameters& parameters) {
    const AttentionProblem& problem = parameters.problem;
    const KvSplits& splits = parameters.splits;
    const RowTile tile = problem.tile_of_block<Config>();
    const int column = min(static_cast<int>(threadIdx.x), problem.value_dim - 1);
    launch_dependents();
    grid_dependency_wait();

    const bool has_split = lane_index() < splits.count;
    const float* own = splits.part(problem, tile, lane_index()) + problem.value_dim;
    const float max_score = has_split ? own[0] : -infinity();
    const float weight = weight_below(team_max<warp_size, warp_size>(max_score), max_score);
    const float total = team_sum<warp_size, warp_size>(has_split ? own[1] * weight : 0);
    float sum = 0;
#pragma unroll 8
    for (int split = 0; split < splits.count; ++split) {
      sum += __shfl_sync(all_lanes, weight, split) * splits.part(problem, tile, split)[column];
    }
    if (threadIdx.x < problem.value_dim) {
      parameters.out.template row_of<T>(tile.batch, tile.head, 0)[column] =
          from_float<T>(total == 0 ? 0 : __fdividef(sum, total));
    }
  }
};

}  // namespace tenslet
