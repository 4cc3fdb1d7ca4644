// A phase of the resident kernel: one new token of each sequence goes into a KV cache, and attends
// to it (split-KV). A block takes one split of one KV head's live keys, for all the query heads of
// its group, so each key is read once. A warp takes eight keys at a time, straight into the tensor
// cores' registers, and asks for its first ones before it waits for the queries. The warps' sums
// are joined in shared memory, and the splits' by a warp for each 32 columns of a head.
//
// Requires halves, a dim of 64 or 128, groups of at most eight heads, and rows aligned to 16 bytes.
#pragma once

#include "resident_operands.cuh"
#include "team_reduce.cuh"
#include "warp_mma.cuh"

namespace tenslet::resident {

/// Weighted values that are still to be divided by `total`. Weights are relative to 2^peak.
struct PartialSoftmax {
  float value;
  float peak;
  float total;
};

/// The weight of `score` beside a `peak` that is no less, even if both are minus infinity.
TS_DEVICE float relative_weight(float score, float peak) {
  return fast_exp2(score - (peak == -infinity() ? 0 : peak));
}

/// Joins `count` parts. Lane i gives the peak and the total of part i % count, and every lane gives
/// its own column of each part.
template <int count>
TS_DEVICE PartialSoftmax join_parts(const Vector<float, 2>& part, const float (&values)[count]) {
  const float peak = team_max<warp_size, count>(part[0]);
  const float weight = relative_weight(part[0], peak);
  PartialSoftmax joined{.peak = peak, .total = team_sum<warp_size, count>(weight * part[1])};
#pragma unroll
  for (int at = 0; at < count; ++at) {
    joined.value = fmaf(__shfl_sync(all_lanes, weight, at), values[at], joined.value);
  }
  return joined;
}

template <class Config>
struct Attention {
  using T = typename Config::Element;

  struct Cache {
    T* data;
    i64 batch_stride;
    i64 head_stride;
    i64 slot_stride;
  };

  /// q, k and v, each as [batch, heads, dim].
  typename Config::Inputs inputs;
  typename Config::Outputs outputs;
  Cache keys;
  Cache values;
  const i32* lengths;
  i64 length_stride;
  /// A `Head` for each query, to be published.
  void* parts;
  IndexFault* fault;
  int batch;
  int capacity;
  float scale;
  int window;

  template <class Worker>
  TS_DEVICE void produce(Worker& /*worker*/) const {}

  template <class Worker>
  TS_DEVICE void consume(Worker& worker) const {
#pragma unroll 1
    for (int task = block_index(); task < batch * key_heads * splits; task += Worker::blocks) {
      attend(task / splits, task % splits, *reinterpret_cast<Shared*>(worker.memory), worker.warp);
    }
#pragma unroll 1
    for (int task = worker.grid_warp(); task < batch * key_heads * group * head_warps;
         task += Worker::blocks * warps) {
      join_splits(task / head_warps, task % head_warps * warp_size + lane_index());
    }
  }

 private:
  static constexpr int dim = Config::dim;
  static constexpr int key_heads = Config::key_heads;
  static constexpr int group = Config::group;
  static constexpr int splits = Config::splits;
  static constexpr int head_warps = dim / warp_size;
  static constexpr int warp_keys = 8;
  static constexpr int run_length = 16 / sizeof(T);
  static constexpr int row_runs = dim / run_length;
  using Run = Vector<u32, 4>;

  template <int count>
  struct Head {
    float values[count][dim];
    /// The peak, then the total.
    Vector<float, 2> statistics[count];
  };

  struct Shared {
    /// The new token's queries, then its key and its value.
    Run token[group + 2][row_runs];
    Head<warps> heads[group];
  };

 public:
  static constexpr int memory_bytes = sizeof(Shared);

 private:
  /// Eight keys as the B of q k^T, and their values as the A of v^T p^T. The sums run over a head's
  /// columns in the order that these runs give them.
  struct Fragments {
    Run key[row_runs / 4];
    Run values[2][row_runs / 8];
  };

  /// A warp's online softmax. A lane has the statistics of head `lane / 4`, and the sums of heads
  /// `lane % 4 * 2` and the next.
  struct Softmax {
    float peak = -infinity();
    float total = 0;
    float sums[row_runs / 8][4][4] = {};
  };

  TS_DEVICE static Run* row_of(const Cache& cache, int key_head, int slot) {
    return reinterpret_cast<Run*>(cache.data + key_head / key_heads * cache.batch_stride +
                                  key_head % key_heads * cache.head_stride +
                                  slot * cache.slot_stride);
  }

  /// Loads those of the eight slots from `first` on that `is_wanted`, from the given rows.
  template <class IsWanted, class KeyRow, class ValueRow>
  TS_DEVICE static void load(Fragments& to, int first, IsWanted is_wanted, KeyRow key_row,
                             ValueRow value_row) {
    const int lane = lane_index();
    if (const int slot = first + lane / 4; is_wanted(slot)) {
#pragma unroll
      for (int at = 0; at < row_runs / 4; ++at) to.key[at] = key_row(slot)[4 * at + lane % 4];
    }
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      if (const int slot = first + lane % 4 * 2 + which; is_wanted(slot)) {
#pragma unroll
        for (int at = 0; at < row_runs / 8; ++at) {
          to.values[which][at] = value_row(slot)[8 * at + lane / 4];
        }
      }
    }
  }

  /// `key_head` counts over the whole batch.
  TS_DEVICE void attend(int key_head, int split, Shared& shared, int warp) const {
    // A token for which there is no slot attends to nothing.
    int position = __shfl_sync(all_lanes, lengths[key_head / key_heads * length_stride], 0);
    if (position < 0 || position >= capacity) {
      if (thread_index() == 0) report(fault, Indexer::kv_cache, position, capacity);
      position = -1;
    }
    const int live = min(position + 1, window);
    const int split_keys = ceil_div(live, splits * warp_keys) * warp_keys;
    const int begin = position + 1 - live + split * split_keys;
    const int end = min(begin + split_keys, position + 1);

    const auto load_cached = [&](int first) {
      Fragments fragments{};
      load(
          fragments, first, [&](int slot) { return slot < min(end, position); },
          [&](int slot) { return row_of(keys, key_head, slot); },
          [&](int slot) { return row_of(values, key_head, slot); });
      return fragments;
    };
    int first = begin + warp * warp_keys;
    Fragments fragments = load_cached(first);
    read_token(key_head, split == 0 ? position : -1, shared, warp);
    sync_block();

    Softmax softmax;
#pragma unroll 1
    while (first < end) {
      load(
          fragments, first, [&](int slot) { return slot == position; },
          [&](int) { return shared.token[group]; }, [&](int) { return shared.token[group + 1]; });
      update(softmax, shared, fragments, end - first);
      first += warps * warp_keys;
      fragments = load_cached(first);
    }
    store(softmax, shared, warp);
    sync_block();
    join_warps(key_head, split, shared, warp);
    sync_block();
  }

  /// The block's last threads wait for a run each, and write it to the cache if there is a `slot`.
  TS_DEVICE void read_token(int key_head, int slot, Shared& shared, int warp) const {
    if ((warps - 1 - warp) * warp_size >= (group + 2) * row_runs) return;
    const int row = (threads - 1 - thread_index()) / row_runs;
    const int run = thread_index() % row_runs;
    Packed<T, run_length> elements;
    const auto try_load = [&](auto input, int head) {
      return Config::Inputs::template At<decltype(input)::value>::try_load(
          inputs.data[input], head * dim + run * run_length, elements);
    };
    spin_until([&] {
      if (row >= group + 2) return true;
      if (row < group) return try_load(Constant<0>(), key_head * group + row);
      return row == group ? try_load(Constant<1>(), key_head) : try_load(Constant<2>(), key_head);
    });
    if (row >= group + 2) return;
    shared.token[row][run] = elements;
    if (row < group || slot < 0) return;
    Run* to = row == group ? row_of(keys, key_head, slot) : row_of(values, key_head, slot);
    to[run] = elements;
  }

  /// Takes in the first `count` of eight keys.
  TS_DEVICE void update(Softmax& softmax, const Shared& shared, const Fragments& fragments,
                        int count) const {
    const int lane = lane_index();
    float scores[4] = {};
#pragma unroll
    for (int at = 0; at < row_runs / 4; ++at) {
      // Rows past the group repeat its last head, and are never stored.
      const Run query = shared.token[min(lane / 4, group - 1)][4 * at + lane % 4];
#pragma unroll
      for (int word = 0; word < 4; word += 2) {
        const u32 a[4] = {query[word], 0, query[word + 1], 0};
        mma_sync<T>(scores, a, &fragments.key[at][word]);
      }
    }
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      scores[which] = lane % 4 * 2 + which < count ? scores[which] * (scale * log2_e) : -infinity();
    }

    const float peak = fmaxf(softmax.peak, team_max<warp_size, 4>(fmaxf(scores[0], scores[1])));
    const float factor = relative_weight(softmax.peak, peak);
    const float weights[2] = {relative_weight(scores[0], peak), relative_weight(scores[1], peak)};
    softmax.peak = peak;
    softmax.total = softmax.total * factor + weights[0] + weights[1];

    const float factors[2] = {__shfl_sync(all_lanes, factor, lane % 4 * 8),
                              __shfl_sync(all_lanes, factor, lane % 4 * 8 + 4)};
    const u32 b[2] = {pack_pair<T>(weights[0], weights[1]), 0};
#pragma unroll
    for (int at = 0; at < row_runs / 8; ++at) {
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        float* sums = softmax.sums[at][word];
#pragma unroll
        for (int each = 0; each < 4; ++each) sums[each] *= factors[each % 2];
        const u32 first = fragments.values[0][at][word];
        const u32 second = fragments.values[1][at][word];
        const u32 a[4] = {__byte_perm(first, second, 0x5410), __byte_perm(first, second, 0x7632)};
        mma_sync<T>(sums, a, b);
      }
    }
  }

  TS_DEVICE static void store(const Softmax& softmax, Shared& shared, int warp) {
    const int lane = lane_index();
    const float total = team_sum<warp_size, 4>(softmax.total);
    if (lane % 4 == 0 && lane / 4 < group) {
      shared.heads[lane / 4].statistics[warp] = {softmax.peak, total};
    }
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      const int head = lane % 4 * 2 + which;
      if (head >= group) continue;
      auto* runs = reinterpret_cast<Vector<float, run_length>*>(shared.heads[head].values[warp]);
#pragma unroll
      for (int at = 0; at < row_runs / 8; ++at) {
        Vector<float, run_length> run;
#pragma unroll
        for (int each = 0; each < run_length; ++each) {
          run[each] = softmax.sums[at][each / 2][each % 2 * 2 + which];
        }
        runs[8 * at + lane / 4] = run;
      }
    }
  }

  TS_DEVICE Head<splits>& parts_of(int head) const {
    return static_cast<Head<splits>*>(parts)[head];
  }

  TS_DEVICE void join_warps(int key_head, int split, const Shared& shared, int warp) const {
#pragma unroll 1
    for (int task = warp; task < group * head_warps; task += warps) {
      const Head<warps>& from = shared.heads[task / head_warps];
      const int column = task % head_warps * warp_size + lane_index();
      float columns[warps];
#pragma unroll
      for (int part = 0; part < warps; ++part) columns[part] = from.values[part][column];
      const PartialSoftmax joined = join_parts(from.statistics[lane_index() % warps], columns);

      Head<splits>& to = parts_of(key_head * group + task / head_warps);
      publish(&to.values[split][column], joined.value);
      if (column < 2)
        publish(&to.statistics[split][column], column == 0 ? joined.peak : joined.total);
    }
  }

  /// `head` counts over the whole batch.
  TS_DEVICE void join_splits(int head, int column) const {
    const Head<splits>& from = parts_of(head);
    Packed<float, 2> statistics;
    float columns[splits];
    spin_until([&] {
      bool are_there = poll(from.statistics[lane_index() % splits].elements, statistics);
#pragma unroll
      for (int split = 0; split < splits; ++split) {
        Packed<float, 1> value;
        are_there &= poll(&from.values[split][column], value);
        columns[split] = value.element(0);
      }
      return are_there;
    });
    const PartialSoftmax joined = join_parts(bit_cast<Vector<float, 2>>(statistics), columns);
    const Word result = __float_as_uint(joined.total == 0 ? 0 : joined.value / joined.total);
    outputs.store(head * dim + column, &result);
  }
};

}  // namespace tenslet::resident
