// Flash-decoding: attention of one query for each sequence, to plain keys or to a paged KV cache.
// Its cost is that of reading the live keys once. A task is one KV head of one sequence, with up to
// `group` of its query heads. In each step of a task, every warp of a block takes the next few keys
// through kernels/attention_warp.cuh, and in the end the warps' sums are merged in a fixed order.
//
// Without `splits`, a block takes one task. With them, the steps of all tasks are shared evenly
// among the blocks, as in stream-K, however the sequences' lengths differ. A second launch then
// combines the parts of each task that was cut.
//
// Of packed sequences it takes those with one new token, which is in the cache already. Otherwise
// it writes the new token itself. It has no dropout, and saves no statistics.
#pragma once

#include "attention_paged.cuh"
#include "attention_warp.cuh"

namespace tenslet {

/// One head's sums over some of its keys.
template <int columns>
struct alignas(16) AttentionPart {
  /// A lane has every 32nd column.
  using Sums = SoftmaxSums<columns / warp_size>;

  float values[columns];
  /// The maximum score, then the total weight.
  Vector<float, 2> statistics;

  TS_DEVICE Sums read() const {
    const Vector<float, 2> both = statistics;
    Sums sums{.max_score = both[0], .total = both[1]};
#pragma unroll
    for (int at = 0; at < columns / warp_size; ++at) {
      sums.values[at] = values[at * warp_size + lane_index()];
    }
    return sums;
  }

  TS_DEVICE void write(const Sums& sums) {
#pragma unroll
    for (int at = 0; at < columns / warp_size; ++at) {
      values[at * warp_size + lane_index()] = sums.values[at];
    }
    if (lane_index() == 0) statistics = {sums.max_score, sums.total};
  }
};

/// Where a task's queries and results lie.
struct QueryHeads {
  int sequence;
  int token;
  int first;
  int count;
};

/// The task that a block starts and does not finish. The blocks that follow have its other parts.
struct CutTask {
  QueryHeads heads;
  u32 parts;
};

template <class Config>
struct AttentionDecode {
  using T = typename Config::Element;
  using Stored = typename Config::Stored;
  using Mask = typename Config::Mask;
  using Warp = typename Config::Warp;
  using Part = AttentionPart<Config::value_dim>;
  static constexpr int group = Config::group;
  static constexpr int warps = Config::threads / warp_size;
  static constexpr int step_keys = warps * Warp::keys;
  /// Starting and ending a task takes about as long as this many steps, however few keys it has.
  /// Counted as fewer, the rows that pad a batch would all fall to the last blocks, which lag.
  static constexpr u32 least_steps = Config::is_paged && Config::splits ? 3 : 1;
  static_assert(step_keys == Config::tile_columns && Warp::keys <= 2 * least_page_size);

  struct Parameters {
    Heads q;
    Heads k;
    Heads v;
    Heads out;
    typename Config::Problem problem;
    NewTokens fresh;
    /// One for each block.
    CutTask* cuts;
    /// Two for each block: of the task that it goes on with, and of the one that it starts.
    Part (*parts)[group];
    int tasks_per_key_head;
  };

  TS_DEVICE static void run(const Parameters& parameters) {
    const u32 block = parameters.problem.traversal.piece(blockIdx.x, gridDim.x);
    const u32 tasks = tasks_per_sequence(parameters);
    grid_dependency_wait();
    launch_dependents();
    if constexpr (Config::splits) {
      take_share(parameters, block);
    } else {
      const LiveKeys live = live_keys(parameters, block / tasks);
      if (live.steps > 0) attend(parameters, live, block % tasks, 0, live.steps, nullptr);
    }
  }

  /// For a whole warp.
  TS_DEVICE static void store(const Parameters& parameters, const QueryHeads& heads, int head,
                              const typename Part::Sums& sums) {
    T* row = parameters.out.template row_of<T>(heads.sequence, heads.first + head, heads.token);
#pragma unroll
    for (int at = 0; at < Config::value_dim / warp_size; ++at) {
      const int column = at * warp_size + lane_index();
      if (column >= parameters.problem.value_dim) continue;
      row[column * parameters.out.column_stride] =
          from_float<T>(sums.total == 0 ? 0 : __fdividef(sums.values[at], sums.total));
    }
  }

 private:
  struct LiveKeys {
    int sequence;
    int token;
    int begin;
    int end;
    /// Of each task. A sequence without keys still takes some, to write its zeros.
    u32 steps;

    /// Where the first step starts, so that a warp's keys lie in no more than two pages.
    TS_DEVICE int origin() const { return begin & -least_page_size; }
  };

  TS_DEVICE static u32 tasks_per_sequence(const Parameters& parameters) {
    return parameters.problem.key_heads * parameters.tasks_per_key_head;
  }

  TS_DEVICE static LiveKeys live_keys(const Parameters& parameters, int index) {
    const auto& problem = parameters.problem;
    LiveKeys live{index};
    bool is_taken = true;
    if constexpr (Config::is_paged) {
      const Sequence sequence = problem.cache.sequence(index);
      live = {index, sequence.first_token, problem.cache.first_key(sequence.length),
              sequence.key_end()};
      is_taken = sequence.tokens == 1 || !problem.cache.is_packed();
    } else {
      live.end = max(problem.template key_limit<Config>(0), 0);
    }
    live.steps =
        is_taken ? max(ceil_div<u32>(live.end - live.origin(), step_keys), least_steps) : 0;
    return live;
  }

  /// A block's steps. `offset` counts those of the sequence that come before them.
  struct Share {
    int sequence;
    u32 offset;
    u32 steps;
    /// The steps of every block but the last few.
    u32 quota;
  };

  /// Every warp works it out alike. A lane counts the steps of a range of sequences.
  TS_DEVICE static Share share_of(const Parameters& parameters, u32 block) {
    const int batch = parameters.problem.batches;
    const int range = ceil_div(batch, warp_size);
    const auto steps_of = [&](int index) {
      return live_keys(parameters, index).steps * tasks_per_sequence(parameters);
    };
    int sequence = lane_index() * range;
    u32 own = 0;
#pragma unroll 2
    for (int at = sequence; at < min(sequence + range, batch); ++at) own += steps_of(at);
    u32 through = own;
#pragma unroll
    for (int distance = 1; distance < warp_size; distance *= 2) {
      const u32 earlier = __shfl_up_sync(all_lanes, through, distance);
      if (lane_index() >= distance) through += earlier;
    }

    const u32 total = __shfl_sync(all_lanes, through, warp_size - 1);
    const u32 quota = ceil_div(total, gridDim.x);
    const u32 first = block * quota;
    if (first >= total) return {};
    const int owner = __popc(__ballot_sync(all_lanes, through <= first));
    u32 offset = first - (through - own);
    if (lane_index() == owner) {
      for (u32 steps; offset >= (steps = steps_of(sequence)); ++sequence) offset -= steps;
    }
    return {__shfl_sync(all_lanes, sequence, owner), __shfl_sync(all_lanes, offset, owner),
            min(quota, total - first), quota};
  }

  TS_DEVICE static void take_share(const Parameters& parameters, u32 block) {
    Share share = share_of(parameters, block);
    if (threadIdx.x == 0) parameters.cuts[block].parts = 0;
    if (share.steps == 0) return;
    LiveKeys live = live_keys(parameters, share.sequence);
    u32 task = share.offset / live.steps;
    u32 first = share.offset % live.steps;
#pragma unroll 1
    while (true) {
      const u32 count = min(share.steps, live.steps - first);
      const bool is_cut = count < live.steps;
      if (is_cut && first == 0 && threadIdx.x == 0) {
        parameters.cuts[block] = {heads_of(parameters, live, task),
                                  1 + ceil_div(live.steps - count, share.quota)};
      }
      share.steps -= count;
      attend(parameters, live, task, first, count,
             is_cut ? parameters.parts[2 * block + (first == 0)] : nullptr);
      if (share.steps == 0) return;
      first = 0;
      if (++task < tasks_per_sequence(parameters)) continue;
      task = 0;
      do {
        live = live_keys(parameters, live.sequence + 1);
      } while (live.steps == 0);
    }
  }

  TS_DEVICE static QueryHeads heads_of(const Parameters& parameters, const LiveKeys& live,
                                       u32 task) {
    const int all = parameters.problem.heads_per_key_head;
    const int key_head = task / parameters.tasks_per_key_head;
    const int skipped = task % parameters.tasks_per_key_head * group;
    return {live.sequence, live.token, key_head * all + skipped, min(all - skipped, group)};
  }

  /// Takes `count` steps of a task, and leaves their sums in `parts`, or else in the result.
  TS_DEVICE static void attend(const Parameters& parameters, const LiveKeys& live, u32 task,
                               int first_step, int count, Part* parts) {
    const QueryHeads heads = heads_of(parameters, live, task);
    const int key_head = task / parameters.tasks_per_key_head;
    const int begin = live.origin() + first_step * step_keys;
    const int end = min(begin + count * step_keys, live.end);
    const int warp = warp_index();
    // The new token is written while the first keys are on their way, unless it is among them.
    const bool is_one_step = end - begin <= step_keys;
    if (is_one_step && begin < end) write_token(parameters, live, key_head, end);
    // Loads end the loop, or the compiler would put some behind the wait for others.
    Loaded loaded = load(parameters, live, heads, key_head, begin + warp * Warp::keys, end);
    Warp softmax([&](int head) {
      return parameters.q.template row_of<T>(heads.sequence,
                                             heads.first + min(head, heads.count - 1), heads.token);
    });
    if (!is_one_step) write_token(parameters, live, key_head, end);
#pragma unroll 1
    while (loaded.first < end) {
      update(softmax, loaded, live, parameters.problem.scale);
      loaded = load(parameters, live, heads, key_head, loaded.first + step_keys, end);
    }

    __shared__ Part warp_parts[group][warps];
    softmax.store(
        group, [&](int head) { return warp_parts[head][warp].values; },
        [&](int head) -> auto& { return warp_parts[head][warp].statistics; });
    __syncthreads();
#pragma unroll 1
    for (int head = warp; head < heads.count; head += warps) {
      typename Part::Sums sums = warp_parts[head][0].read();
#pragma unroll
      for (int other = 1; other < warps; ++other) {
        sums = Part::Sums::merged(sums, warp_parts[head][other].read());
      }
      if (parts != nullptr) {
        parts[head].write(sums);
      } else {
        store(parameters, heads, head, sums);
      }
    }
    check(parameters, live, begin, end);
    if constexpr (Config::splits) __syncthreads();
  }

  /// Whichever block reads the new token's slot fills it first.
  TS_DEVICE static void write_token(const Parameters& parameters, const LiveKeys& live,
                                    int key_head, int end) {
    if constexpr (Config::is_paged) {
      const KvCache& cache = parameters.problem.cache;
      if (cache.is_packed() || end != live.end) return;
      parameters.fresh.template write<T, Stored, Config::width>(
          cache, parameters.k, parameters.v, live.sequence, live.token, end - 1, key_head, 1,
          parameters.problem.dim);
      __syncthreads();
    }
  }

  /// Packed sequences have been checked already.
  TS_DEVICE static void check(const Parameters& parameters, const LiveKeys& live, int begin,
                              int end) {
    if constexpr (Config::is_paged) {
      const KvCache& cache = parameters.problem.cache;
      if (cache.is_packed()) return;
      if (end == 0 && threadIdx.x == 0) cache.check_sequence(live.sequence);
      cache.check_pages(live.sequence, begin, end);
    }
  }

  /// A warp's keys of one step, from `first` on, with their values and masks.
  struct Loaded {
    int first;
    typename Warp::Fragments fragments;
    Word masks[Warp::scores];
  };

  /// Leaves out the keys from `end` on.
  TS_DEVICE static Loaded load(const Parameters& parameters, const LiveKeys& live,
                               const QueryHeads& heads, int key_head, int first, int end) {
    const auto& problem = parameters.problem;
    // The rows of the first sixteen keys, and those of the rest.
    const Stored* keys[2];
    const Stored* values[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      int page = live.sequence;
      int slot = first + half * least_page_size;
      if constexpr (Config::is_paged) {
        page = problem.cache.page_to_read(live.sequence, max(min(slot, end - 1), 0));
        slot = problem.cache.slot(slot);
      }
      keys[half] = parameters.k.template row_of<Stored>(page, key_head, slot);
      values[half] = parameters.v.template row_of<Stored>(page, key_head, slot);
    }
    const auto row_of = [](const Stored* const(&halves)[2], i64 pitch, int key) {
      const bool is_late = Warp::keys > least_page_size && key >= least_page_size;
      return (is_late ? halves[1] : halves[0]) + key % least_page_size * pitch;
    };
    Loaded loaded{first};
    Warp::template load<Config::reads_keys_once>(
        loaded.fragments, [&](int key) { return first + key >= live.begin && first + key < end; },
        [&](int key) { return row_of(keys, Config::key_pitch, key); },
        [&](int key) { return row_of(values, Config::value_pitch, key); });
    if constexpr (!is_same<Mask, void>) {
#pragma unroll
      for (int at = 0; at < Warp::scores; ++at) {
        const int head = heads.first + min(Warp::head_of(at), heads.count - 1);
        const int key = min(first + Warp::key_of(at), problem.keys - 1);
        const Mask* row = problem.mask.template row_of<Mask>(live.sequence, head, 0);
        loaded.masks[at] = to_word(row[key * problem.mask.column_stride]);
      }
    }
    return loaded;
  }

  TS_DEVICE static void update(Warp& softmax, const Loaded& loaded, const LiveKeys& live,
                               float scale) {
    softmax.update(loaded.fragments, [&](float dot, int at) {
      const int key = loaded.first + Warp::key_of(at);
      float score = __fmul_rn(dot, scale);
      if constexpr (is_same<Mask, bool>) {
        if (loaded.masks[at] == 0) score = -infinity();
      } else if constexpr (!is_same<Mask, void>) {
        score += __uint_as_float(loaded.masks[at]);
      }
      return key >= live.begin && key < live.end ? score : -infinity();
    });
  }
};

/// Block (x, y) merges the parts of head y of the task that block x of AttentionDecode cut.
template <class Config>
struct AttentionCombine {
  using Decode = AttentionDecode<Config>;
  using Parameters = typename Decode::Parameters;
  using Sums = typename Decode::Part::Sums;
  static constexpr int warps = Decode::warps;
  static constexpr int in_flight = 4;

  TS_DEVICE static void run(const Parameters& parameters) {
    const int head = blockIdx.y;
    launch_dependents();
    grid_dependency_wait();
    const CutTask cut = parameters.cuts[blockIdx.x];
    const auto read = [&](u32 part) {
      return parameters.parts[2 * (blockIdx.x + part) + (part == 0)][head].read();
    };
    // The first part is asked for together with the count, and dropped if there is none.
    const u32 warp = threadIdx.x / warp_size;
    Sums sums = read(min(warp, gridDim.x - 1 - blockIdx.x));
    if (warp >= cut.parts) sums = {};
    if (cut.parts == 0 || head >= cut.heads.count) return;
#pragma unroll 1
    for (u32 first = warp + warps; first < cut.parts; first += in_flight * warps) {
      Sums parts[in_flight];
#pragma unroll
      for (int at = 0; at < in_flight; ++at) {
        if (first + at * warps < cut.parts) parts[at] = read(first + at * warps);
      }
#pragma unroll
      for (const Sums& part : parts) sums = Sums::merged(sums, part);
    }
    sums = team_reduce<Config::threads, warps, warp_size>(
        sums, [](const Sums& a, const Sums& b) { return Sums::merged(a, b); });
    if (threadIdx.x < warp_size) Decode::store(parameters, cut.heads, head, sums);
  }
};

}  // namespace tenslet
