// A phase of the resident kernel: one new token of each sequence goes into a paged KV cache, and
// attends to it (split-KV). A block takes one split of one KV head's live keys, for all the query
// heads of its group, so each key is read once. A warp takes a few keys of one page at a time, and
// asks for its first ones before it waits for the queries. The warps' sums are joined in shared
// memory, and the splits' by a warp for each 32 columns of a head.
//
// Requires halves, a dim that is a multiple of 32, groups of at most eight heads, and rows aligned
// to 16 bytes.
#pragma once

#include "attention_warp.cuh"
#include "kv_cache.cuh"
#include "resident_operands.cuh"

namespace tenslet::resident {

/// Joins `count` parts of one column. Lane i gives the maximum score and the total weight of part
/// i % count, and every lane gives its own column of each part.
template <int count>
TS_DEVICE SoftmaxSums<1> join_parts(const Vector<float, 2>& part, const float (&values)[count]) {
  SoftmaxSums<1> joined;
  joined.max_score = team_max<warp_size, count>(part[0]);
  const float weight = weight_below(joined.max_score, part[0]);
  joined.total = team_sum<warp_size, count>(weight * part[1]);
#pragma unroll
  for (int at = 0; at < count; ++at) {
    joined.values[0] = fmaf(__shfl_sync(all_lanes, weight, at), values[at], joined.values[0]);
  }
  return joined;
}

template <class Config>
struct Attention {
  using T = typename Config::Element;
  using Stored = typename Config::Stored;

  /// q, k and v, each as [batch, heads, dim].
  typename Config::Inputs inputs;
  typename Config::Outputs outputs;
  Heads keys;
  Heads values;
  KvCache cache;
  /// A `Head` for each query, to be published.
  void* parts;
  float scale;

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
  static constexpr int batch = Config::batch;
  static constexpr int dim = Config::dim;
  static constexpr int key_heads = Config::key_heads;
  static constexpr int group = Config::group;
  static constexpr int splits = Config::splits;
  static constexpr int head_warps = dim / warp_size;
  static constexpr int run_length = 16 / sizeof(T);
  static constexpr int row_runs = dim / run_length;

  /// A wide head's values are divided between two warps, so that the sums fit their registers.
  static constexpr int value_warps = dim > 128 ? 2 : 1;
  static constexpr int value_dim = dim / value_warps;
  static constexpr int key_warps = warps / value_warps;
  using Warp = MmaDecodeWarp<T, Stored, dim, value_dim, 16 / sizeof(Stored)>;
  static_assert(least_page_size % Warp::keys == 0);

  template <int count>
  struct Head {
    float values[count][dim];
    /// The maximum score, then the total weight.
    Vector<float, 2> statistics[count];
  };

  struct alignas(16) Shared {
    T queries[group][dim];
    /// The new token's key, then its value.
    Stored token[2][dim];
    Head<key_warps> heads[group];
  };

 public:
  static constexpr int memory_bytes = sizeof(Shared);

 private:
  /// `key_head` counts over the whole batch.
  TS_DEVICE void attend(int key_head, int split, Shared& shared, int warp) const {
    const int sequence = batch == 1 ? 0 : key_head / key_heads;
    const int head = key_head % key_heads;
    // A token for which there is no slot attends to nothing.
    int position = __shfl_sync(all_lanes, cache.lengths[sequence], 0);
    if (position < 0 || position >= cache.capacity) {
      if (thread_index() == 0) report(cache.fault, Indexer::kv_cache, position, cache.capacity);
      position = -1;
    }
    const int earliest = cache.first_key(position);
    const int start = earliest & -Warp::keys;
    const int split_keys = ceil_div(position + 1 - start, splits * Warp::keys) * Warp::keys;
    const int begin = start + split * split_keys;
    const int end = min(begin + split_keys, position + 1);

    const int column = warp % value_warps * value_dim;
    const auto load_cached = [&](int first) {
      const int page = first < end ? cache.page_to_read(sequence, first) : 0;
      const Stored* key_rows = row_of(keys, page, head, first);
      const Stored* value_rows = row_of(values, page, head, first) + column;
      typename Warp::Fragments fragments{};
      Warp::load(
          fragments,
          [&](int key) { return first + key >= earliest && first + key < min(end, position); },
          [&](int key) { return key_rows + key * Config::slot_stride; },
          [&](int key) { return value_rows + key * Config::slot_stride; });
      return fragments;
    };
    int first = begin + warp / value_warps * Warp::keys;
    typename Warp::Fragments fragments = load_cached(first);
    read_token(key_head, split == 0 ? position : -1, shared, warp);
    sync_block();

    const auto query_row = [&](int query) { return shared.queries[min(query, group - 1)]; };
    Warp softmax(query_row);
#pragma unroll 1
    while (first < end) {
      // Registers are too few to keep the queries in, unless they have had to be converted.
      if constexpr (!is_fp8<Stored>) {
        asm volatile("" ::: "memory");
        softmax.load_query(query_row);
      }
      Warp::load(
          fragments, [&](int key) { return first + key == position; },
          [&](int) { return shared.token[0]; }, [&](int) { return shared.token[1] + column; });
      softmax.update(fragments, [&](float dot, int at) {
        const int key = first + Warp::key_of(at);
        return key >= earliest && key < end ? dot * scale : -infinity();
      });
      first += key_warps * Warp::keys;
      fragments = load_cached(first);
    }
    const int part = warp / value_warps;
    softmax.store(
        group, [&](int query) { return shared.heads[query].values[part] + column; },
        [&](int query) -> Vector<float, 2>& { return shared.heads[query].statistics[part]; });
    sync_block();
    join_warps(key_head, split, shared, warp);
    if (warp == warps - 1 && begin < end)
      cache.check_pages(sequence, begin, end, lane_index(), warp_size);
    sync_block();
  }

  TS_DEVICE Stored* row_of(const Heads& heads, int page, int head, int position) const {
    return heads.row_of<Stored>(page, head, 0) + i64{cache.slot(position)} * Config::slot_stride;
  }

  /// The block's last threads wait for a run each, and write it to the cache if there is a
  /// `position`.
  TS_DEVICE void read_token(int key_head, int position, Shared& shared, int warp) const {
    if ((warps - 1 - warp) * warp_size >= (group + 2) * row_runs) return;
    const int row = (threads - 1 - thread_index()) / row_runs;
    const int column = (threads - 1 - thread_index()) % row_runs * run_length;
    const int page =
        position < 0 ? -1 : cache.entry(key_head / key_heads, position >> cache.page_bits);
    Packed<T, run_length> elements;
    const auto try_load = [&](auto input, int head) {
      return Config::Inputs::template At<decltype(input)::value>::try_load(
          inputs.data[input], head * dim + column, elements);
    };
    spin_until([&] {
      if (row >= group + 2) return true;
      if (row < group) return try_load(Constant<0>(), key_head * group + row);
      return row == group ? try_load(Constant<1>(), key_head) : try_load(Constant<2>(), key_head);
    });
    if (row < group) {
      *reinterpret_cast<Packed<T, run_length>*>(&shared.queries[row][column]) = elements;
    } else if (row < group + 2) {
      using Stores = Vector<Stored, run_length>;
      const Stores stored = converted<Stored>(bit_cast<Vector<T, run_length>>(elements));
      *reinterpret_cast<Stores*>(&shared.token[row - group][column]) = stored;
      if (!cache.exists(page)) return;
      const auto row_in = [&](const Heads& heads) {
        return row_of(heads, page, key_head % key_heads, position);
      };
      *reinterpret_cast<Stores*>((row == group ? row_in(keys) : row_in(values)) + column) = stored;
    }
  }

  TS_DEVICE Head<splits>& parts_of(int head) const {
    return static_cast<Head<splits>*>(parts)[head];
  }

  TS_DEVICE void join_warps(int key_head, int split, const Shared& shared, int warp) const {
#pragma unroll 1
    for (int task = warp; task < group * head_warps; task += warps) {
      const Head<key_warps>& from = shared.heads[task / head_warps];
      const int column = task % head_warps * warp_size + lane_index();
      float columns[key_warps];
#pragma unroll
      for (int part = 0; part < key_warps; ++part) columns[part] = from.values[part][column];
      const auto joined = join_parts(from.statistics[lane_index() % key_warps], columns);

      Head<splits>& to = parts_of(key_head * group + task / head_warps);
      publish(&to.values[split][column], joined.values[0]);
      if (column < 2) {
        publish(&to.statistics[split][column], column == 0 ? +joined.max_score : +joined.total);
      }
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
    const auto joined = join_parts(bit_cast<Vector<float, 2>>(statistics), columns);
    const Word result = __float_as_uint(joined.total == 0 ? 0 : joined.values[0] / joined.total);
    outputs.store(head * dim + column, &result);
  }
};

}  // namespace tenslet::resident
