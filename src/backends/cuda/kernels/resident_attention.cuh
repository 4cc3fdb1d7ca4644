// A phase of the resident kernel: one new token of each sequence goes into a paged KV cache, and
// attends to it (split-KV). A block takes one split of one KV head's live keys, for all the query
// heads of its group, so each key is read once. Keys and values come through the ring, as weights
// do, and so are there before the queries. The warps take turns at a few keys each. Their sums are
// joined in shared memory, and the splits' by a warp for each 32 columns of a head.
//
// Requires halves, a dim that is a multiple of 32, groups of at most eight heads, and pages whose
// rows have no gaps and are aligned to 16 bytes.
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
  TS_DEVICE void produce(Worker& worker) const {
#pragma unroll 1
    for (int task = block_index(); task < tasks; task += Worker::blocks) {
      const Split split = split_of(task);
#pragma unroll 1
      for (int first = split.begin; first < split.end; first += stage_keys) {
        fetch(worker.ring, split, first);
      }
    }
  }

  template <class Worker>
  TS_DEVICE void consume(Worker& worker) const {
#pragma unroll 1
    for (int task = block_index(); task < tasks; task += Worker::blocks) {
      attend(worker, split_of(task), *reinterpret_cast<Shared*>(worker.memory));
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
  static constexpr int tasks = batch * key_heads * splits;
  static constexpr int head_warps = dim / warp_size;
  static constexpr int run_length = 16 / sizeof(T);
  static constexpr int row_runs = dim / run_length;

  /// A wide head's values are divided between two warps, so that the sums fit their registers.
  static constexpr int value_warps = dim > 128 ? 2 : 1;
  static constexpr int value_dim = dim / value_warps;
  /// Each has sums in shared memory, so with a large group some warps stay idle.
  static constexpr int key_warps = Config::key_warps;
  using Warp = MmaDecodeWarp<T, Stored, dim, value_dim, 16 / sizeof(Stored)>;

  /// A stage holds this many keys, and then their values.
  static constexpr int stage_keys = Config::stage_keys;
  static constexpr int stage_warps = stage_keys / Warp::keys;
  static constexpr int row_bytes = dim * sizeof(Stored);
  static_assert(stage_keys % least_page_size == 0 && key_warps % stage_warps == 0 &&
                key_warps * value_warps <= warps);

  /// The keys of one task. It starts where a page might, and so perhaps before the window does.
  struct Split {
    /// Counts over the whole batch.
    int key_head;
    int number;
    /// Of the new token, or -1 if there is no slot for it. It then attends to nothing.
    int position;
    int begin;
    int end;

    TS_DEVICE int sequence() const { return batch == 1 ? 0 : key_head / key_heads; }
  };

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
  TS_DEVICE Split split_of(int task) const {
    Split split{.key_head = task / splits, .number = task % splits};
    const int length = __shfl_sync(all_lanes, cache.lengths[split.sequence()], 0);
    split.position = length >= 0 && length < cache.capacity ? length : -1;
    const int start = cache.first_key(split.position) & -least_page_size;
    const int each =
        ceil_div(split.position + 1 - start, splits * least_page_size) * least_page_size;
    split.begin = start + split.number * each;
    split.end = min(split.begin + each, split.position + 1);
    return split;
  }

  TS_DEVICE static Stored* row_of(const Heads& heads, int page, int key_head, int slot) {
    return heads.row_of<Stored>(page, key_head % key_heads, 0) + i64{slot} * dim;
  }

  /// Each lane looks up the page of one piece, so that the lookups are in flight together.
  template <class Ring>
  TS_DEVICE void fetch(Ring& ring, const Split& split, int first) const {
    const int count = min(split.end - first, stage_keys);
    const int own = first + min(lane_index() * least_page_size, count - 1);
    const int pages = cache.page_to_read(split.sequence(), own);
    ring.acquire(2 * count * row_bytes, 4);
#pragma unroll 1
    for (int key = 0; key < count; key += least_page_size) {
      const int page = __shfl_sync(all_lanes, pages, key / least_page_size);
      const int slot = cache.slot(first + key);
      const int bytes = min(count - key, least_page_size) * row_bytes;
      ring.copy(key * row_bytes, row_of(keys, page, split.key_head, slot), bytes);
      ring.copy((stage_keys + key) * row_bytes, row_of(values, page, split.key_head, slot), bytes);
    }
    ring.commit();
  }

  template <class Worker>
  TS_DEVICE void attend(Worker& worker, const Split& split, Shared& shared) const {
    const int key_warp = worker.warp / value_warps;
    const int column = worker.warp % value_warps * value_dim;
    read_token(split, shared, worker.warp);
    sync_block();

    Warp softmax([&](int query) { return shared.queries[min(query, group - 1)]; });
    const int earliest = cache.first_key(split.position);
    const bool is_idle = key_warp >= key_warps;
    int first = is_idle ? split.end : split.begin + key_warp * Warp::keys;
#pragma unroll 1
    for (int stage_first = split.begin; stage_first < split.end; stage_first += stage_keys) {
      const auto* stage = reinterpret_cast<const Stored*>(worker.ring.next());
      if (first < min(stage_first + stage_keys, split.end)) {
        // The new token's rows serve for all that are not cached, since a slot may hold a NaN.
        const auto row = [&](int key, int which) {
          const int position = first + key;
          return position >= earliest && position < split.position
                     ? stage + (which * stage_keys + position - stage_first) * dim
                     : +shared.token[which];
        };
        typename Warp::Fragments fragments{};
        Warp::load(
            fragments, [](int) { return true; }, [&](int key) { return row(key, 0); },
            [&](int key) { return row(key, 1) + column; });
        softmax.update(fragments, [&](float dot, int at) {
          const int position = first + Warp::key_of(at);
          return position >= earliest && position < split.end ? dot * scale : -infinity();
        });
        first += key_warps * Warp::keys;
      }
      worker.ring.release();
    }
    if (!is_idle) {
      softmax.store(
          group, [&](int query) { return shared.heads[query].values[key_warp] + column; },
          [&](int query) -> Vector<float, 2>& { return shared.heads[query].statistics[key_warp]; });
    }
    sync_block();
    join_warps(split.key_head, split.number, shared, worker.warp);
    sync_block();
  }

  /// For one warp.
  TS_DEVICE void check(const Split& split) const {
    if (split.position < 0) {
      report(cache.fault, Indexer::kv_cache, cache.lengths[split.sequence()], cache.capacity);
    } else if (split.begin < split.end) {
      cache.check_pages(split.sequence(), split.begin, split.end, lane_index(), warp_size);
    }
  }

  /// The block's last threads wait for a run each, and those of the first split write it to the
  /// cache. Meanwhile its first warp looks for faults.
  TS_DEVICE void read_token(const Split& split, Shared& shared, int warp) const {
    const int key_head = split.key_head;
    if (warp == 0) check(split);
    if ((warps - 1 - warp) * warp_size >= (group + 2) * row_runs) return;
    const int row = (threads - 1 - thread_index()) / row_runs;
    const int column = (threads - 1 - thread_index()) % row_runs * run_length;
    const bool writes = split.number == 0 && split.position >= 0;
    const int page = writes ? cache.entry(split.sequence(), split.position >> cache.page_bits) : -1;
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
        return row_of(heads, page, key_head, cache.slot(split.position));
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
