// Attention with a paged KV cache. A task has one head of keys, and all the heads of queries that
// share it, so a block of keys is fetched once for its group. Tasks are made at each
// call from the lengths, so only live keys cost anything.
//
// Prefill: a task has a run of a sequence's tokens. Their heads fill the lanes of panels, as in
// attention.cpp, and a mask is made only for a block that the diagonal or the window's edge cuts.
//
// Decoding: one token's heads would leave most lanes idle, so they are the rows of skinny products
// instead. A task has one split of the keys (split-KV), and the splits are merged in their order.
#include <algorithm>
#include <bit>
#include <cmath>
#include <span>

#include "backends/cpu/kernels/decoding.hpp"
#include "backends/cpu/kernels/paged_cache.hpp"
#include "backends/cpu/kernels/query_panel.hpp"
#include "backends/cpu/tiling.hpp"

namespace tenslet::cpu {
namespace {

using Input = PagedCache::Input;

constexpr std::int64_t block_keys = QueryPanel::block_keys;
/// These fix the order of the sums, so they must not depend on the machine. A split is whole
/// chunks, each of which has one softmax.
constexpr std::int64_t max_splits = 16;
constexpr std::int64_t chunk_keys = 256;
/// A product may write a vector past a page's last score.
constexpr std::int64_t score_pitch = chunk_keys + max_lanes;

/// A sequence, and its place among the call's tasks.
struct Job : PagedCache::Sequence {
  std::int64_t first_task;
  /// The runs of tokens or the splits of keys, each of which is a task for every head of keys.
  std::int64_t parts;
  /// In decoding: the keys in a split, and the first task's number among the partial results.
  std::int64_t split_keys;
  std::int64_t first_partial;

  bool decodes() const { return tokens == 1; }
};

/// The attention of a group's heads to some of the keys.
struct Partial {
  /// A row for each head.
  float* output;
  /// For each head, the log of the sum of exp(score).
  double* log_totals;
};

MatrixView matrix_of(float* data, std::int64_t rows, std::int64_t columns) {
  return {reinterpret_cast<std::byte*>(data), float32, rows, columns, padded_pitch(columns), 1};
}

class CachedAttentionKernel final : public Kernel {
 public:
  CachedAttentionKernel(const Machine& machine, const ir::Problem& problem)
      : Kernel(machine, "cached_attention"),
        operands_(operands_of(problem)),
        tokens_(operands_[Input::q].shape[0]),
        key_heads_(operands_[Input::k].shape[1]),
        group_(operands_[Input::q].shape[1] / key_heads_),
        dim_(operands_[Input::q].shape[2]),
        pitch_(padded_pitch(dim_)),
        panel_(simd_.tile_columns),
        task_tokens_(std::clamp<std::int64_t>(QueryPanel::max_task_queries / group_, 1, tokens_)) {
    const std::int64_t jobs = std::min(tokens_, operands_[Input::lengths].shape[0]);
    const std::int64_t capacity =
        operands_[Input::page_table].shape[1] * operands_[Input::key_cache].shape[2];
    const std::int64_t splits = std::min(max_splits, ceil_div(capacity, chunk_keys));
    const std::int64_t partials = jobs * key_heads_ * splits;
    const int workers = pool_.workers(partials + key_heads_ * tokens_);
    const std::int64_t rows = task_tokens_ * group_;

    jobs_ = reserve<Job>(jobs);
    // Each worker has a partial result of its own, before those of the tasks.
    first_task_partial_ = workers;
    outputs_ = reserve((workers + partials) * group_ * pitch_);
    log_totals_ = reserve<double>((workers + partials) * group_);
    rows_ = reserve(rows * pitch_, workers);
    state_ = reserve(round_up(rows, panel_) * QueryPanel::state_rows(dim_, dim_), workers);
    key_block_ = reserve(block_keys * pitch_, workers);
    value_block_ = reserve(block_keys * pitch_, workers);
    scores_ = reserve(std::max(block_keys * panel_, group_ * score_pitch), workers);
    mask_ = reserve<Word>(block_keys * panel_, workers);
  }

  void run(const Call& call) const override {
    PagedCache cache(simd_, operands_, call);
    const std::span<const Job> jobs = plan(call, cache);
    if (!jobs.empty()) {
      write_cache(call, cache, jobs);
      attend(call, cache, jobs);
    }
    cache.report();
  }

 private:
  /// Lists the sequences to attend for, and zeroes the results of all other tokens.
  std::span<const Job> plan(const Call& call, PagedCache& cache) const {
    float* zeros = rows_.of(call);
    std::fill_n(zeros, dim_, 0.0F);
    std::int64_t token = 0;
    const auto zero_until = [&](std::int64_t end) {
      for (; token < end; ++token) simd_.store(zeros, 0, cache.results(token, 0, heads()));
    };

    Job* jobs = jobs_.of(call);
    std::size_t count = 0;
    std::int64_t tasks = 0;
    std::int64_t partials = first_task_partial_;
    while (const auto sequence = cache.next_sequence()) {
      zero_until(sequence->first_token);
      token += sequence->tokens;
      Job& job = jobs[count++] = {*sequence, tasks, ceil_div(sequence->tokens, task_tokens_), 0, 0};
      if (job.decodes()) {
        const std::int64_t keys = job.end() - cache.first_key(job.length);
        job.split_keys = round_up(ceil_div(keys, max_splits), chunk_keys);
        job.parts = ceil_div(keys, job.split_keys);
        job.first_partial = partials;
        partials += job.parts * key_heads_;
      }
      tasks += job.parts * key_heads_;
    }
    zero_until(tokens_);
    return {jobs, count};
  }

  /// One thread has all of a head, so if two sequences name one slot, the later always wins.
  void write_cache(const Call& call, const PagedCache& cache, std::span<const Job> jobs) const {
    const std::int64_t grain = grain_for(2 * tokens_ * dim_);
    pool_.split(key_heads_, grain, [&](std::int64_t begin, std::int64_t end, int worker) {
      for (std::int64_t head = begin; head < end; ++head) {
        for (const Job& job : jobs) cache.write(job, head, key_block_.of(call, worker), block_keys);
      }
    });
  }

  void attend(const Call& call, const PagedCache& cache, std::span<const Job> jobs) const {
    const std::int64_t tasks = jobs.back().first_task + jobs.back().parts * key_heads_;
    pool_.for_each(tasks, [&](std::int64_t task, int worker) {
      const Job& job = *(std::ranges::upper_bound(jobs, task, {}, &Job::first_task) - 1);
      const std::int64_t head = (task - job.first_task) % key_heads_;
      const std::int64_t part = (task - job.first_task) / key_heads_;
      if (job.decodes()) return attend_to_split(call, cache, job, head, part, worker);
      // Later tokens have more to do, so they go first.
      prefill(call, cache, job, head, (job.parts - 1 - part) * task_tokens_, worker);
    });

    const std::int64_t grain = grain_for(max_splits * group_ * dim_);
    pool_.split(std::ssize(jobs) * key_heads_, grain, [&](std::int64_t at, std::int64_t end, int) {
      for (; at < end; ++at) {
        const Job& job = jobs[at / key_heads_];
        if (job.decodes()) merge_splits(call, cache, job, at % key_heads_);
      }
    });
  }

  void prefill(const Call& call, const PagedCache& cache, const Job& job, std::int64_t head,
               std::int64_t skipped, int worker) const {
    const std::int64_t tokens = std::min(task_tokens_, job.tokens - skipped);
    const std::int64_t position = job.length + skipped;
    // Row r is head r % group of token r / group.
    float* rows = rows_.of(call, worker);
    const MatrixView all_rows = matrix_of(rows, tokens * group_, dim_);
    const auto for_each_panel = [&](const auto& body) {
      for (std::int64_t row = 0; row < all_rows.rows; row += panel_) {
        float* state = state_.of(call, worker) + row * QueryPanel::state_rows(dim_, dim_);
        body(row, QueryPanel(simd_, state, std::min(panel_, all_rows.rows - row), dim_, dim_));
      }
    };

    for (std::int64_t token = 0; token < tokens; ++token) {
      simd_.load(cache.queries(job.first_token + skipped + token, head * group_, group_),
                 rows + token * group_ * pitch_, pitch_);
    }
    for_each_panel([&](std::int64_t row, const QueryPanel& panel) {
      panel.start(all_rows.part(row, 0, panel.size(), dim_));
    });
    for (std::int64_t key = cache.first_key(position); key < position + tokens; key += block_keys) {
      const std::int64_t count = std::min(block_keys, position + tokens - key);
      cache.read(Input::key_cache, job, head, key, count, key_block_.of(call, worker));
      cache.read(Input::value_cache, job, head, key, count, value_block_.of(call, worker));
      for_each_panel([&](std::int64_t row, const QueryPanel& panel) {
        attend_to_block(call, cache, panel, position * group_ + row, key, worker);
      });
    }
    for_each_panel([&](std::int64_t row, const QueryPanel& panel) {
      panel.finish(all_rows.part(row, 0, panel.size(), dim_));
    });
    for (std::int64_t token = 0; token < tokens; ++token) {
      simd_.store(rows + token * group_ * pitch_, pitch_,
                  cache.results(job.first_token + skipped + token, head * group_, group_));
    }
  }

  /// The panel's query j is a head of the token at position (first_row + j) / group.
  void attend_to_block(const Call& call, const PagedCache& cache, const QueryPanel& panel,
                       std::int64_t first_row, std::int64_t first_key, int worker) const {
    const std::int64_t earliest = first_row / group_;
    const std::int64_t latest = (first_row + panel.size() - 1) / group_;
    const std::int64_t keys = std::min(block_keys, latest + 1 - first_key);
    if (keys <= 0 || first_key + keys <= cache.first_key(earliest)) return;

    const bool is_cut = first_key + keys - 1 > earliest || first_key < cache.first_key(latest);
    Word* mask = mask_.of(call, worker);
    const auto query_at = [&](std::int64_t position) {
      return static_cast<int>(std::clamp<std::int64_t>(position * group_ - first_row, 0, panel_));
    };
    for (std::int64_t key = 0; is_cut && key < keys; ++key) {
      const int first = query_at(first_key + key);
      const int last = query_at(first_key + key + cache.window());
      for (int query = 0; query < panel_; ++query) {
        mask[key * panel_ + query] = query >= first && query < last ? 1 : 0;
      }
    }

    const Scores scores{.data = scores_.of(call, worker),
                        .keys = keys,
                        .scale = std::bit_cast<float>(call.scalars[0]),
                        .mask_kind = is_cut ? Scores::Mask::boolean : Scores::Mask::none,
                        .mask = mask,
                        .diagonal = keys};
    panel.score(key_block_.of(call, worker), scores);
    simd_.softmax_update(scores, panel.softmax());
    panel.add_values(value_block_.of(call, worker), scores);
  }

  void attend_to_split(const Call& call, const PagedCache& cache, const Job& job, std::int64_t head,
                       std::int64_t split, int worker) const {
    simd_.load(cache.queries(job.first_token, head * group_, group_), rows_.of(call, worker),
               pitch_);

    const Partial result = partial(call, job.first_partial + head * job.parts + split);
    const std::int64_t first = cache.first_key(job.length) + split * job.split_keys;
    const std::int64_t end = std::min(job.end(), first + job.split_keys);
    for (std::int64_t key = first; key < end; key += chunk_keys) {
      const Partial chunk = key == first ? result : partial(call, worker);
      attend_to_chunk(call, cache, job, head, key, std::min(end, key + chunk_keys), chunk, worker);
      if (key > first) merge(chunk, result);
    }
  }

  /// Pages lie apart, which defeats the hardware's prefetcher, so each product fetches the next.
  void attend_to_chunk(const Call& call, const PagedCache& cache, const Job& job, std::int64_t head,
                       std::int64_t first, std::int64_t end, const Partial& result,
                       int worker) const {
    const auto slots = [&](Input input, std::int64_t key) {
      return cache.slots(input, job, head, key, std::min(block_keys, end - key));
    };
    const auto for_each_page = [&](Input input, const MatrixView& after, const auto& body) {
      MatrixView page = slots(input, first);
      for (std::int64_t key = first; key < end;) {
        const std::int64_t next_key = key + page.rows;
        const MatrixView next = next_key < end ? slots(input, next_key) : after;
        const MatrixView b = multiplicand(page, key_block_.of(call, worker));
        body(b, key - first, b.data == page.data ? next.data : nullptr);
        key = next_key;
        page = next;
      }
    };

    float* scores = scores_.of(call, worker);
    for_each_page(
        Input::key_cache, slots(Input::value_cache, first),
        [&](const MatrixView& keys, std::int64_t at, const std::byte* next) {
          simd_.multiply_skinny({group_, rows_.of(call, worker), pitch_, keys.transposed(),
                                 scores + at, score_pitch, false, next});
        });
    const auto scale = std::bit_cast<float>(call.scalars[0]);
    for (std::int64_t row = 0; row < group_; ++row) {
      const std::span<float> weights(scores + row * score_pitch, end - first);
      for (float& weight : weights) weight *= scale;
      const Normalizer terms = simd_.normalizer(weights.data(), end - first);
      result.log_totals[row] = double{terms.largest} + terms.log_total;
      simd_.softmax(weights.data(), end - first, false, weights.data());
    }
    for_each_page(Input::value_cache, {},
                  [&](const MatrixView& values, std::int64_t at, const std::byte* next) {
                    simd_.multiply_skinny({group_, scores + at, score_pitch, values, result.output,
                                           pitch_, at > 0, next});
                  });
  }

  void merge_splits(const Call& call, const PagedCache& cache, const Job& job,
                    std::int64_t head) const {
    const std::int64_t first = job.first_partial + head * job.parts;
    const Partial result = partial(call, first);
    for (std::int64_t split = 1; split < job.parts; ++split) {
      merge(partial(call, first + split), result);
    }
    simd_.store(result.output, pitch_, cache.results(job.first_token, head * group_, group_));
  }

  void merge(const Partial& from, const Partial& into) const {
    for (std::int64_t row = 0; row < group_; ++row) {
      const double a = from.log_totals[row];
      const double b = into.log_totals[row];
      const double both = std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
      const auto added = static_cast<float>(std::exp(a - both));
      const auto kept = static_cast<float>(std::exp(b - both));
      for (std::int64_t at = row * pitch_; at < row * pitch_ + dim_; ++at) {
        into.output[at] = kept * into.output[at] + added * from.output[at];
      }
      into.log_totals[row] = both;
    }
  }

  /// A skinny product reads slots where they lie, and prefetches the next. But it needs contiguous
  /// rows, and widens them again for every few heads, which is slow for FP8.
  MatrixView multiplicand(const MatrixView& slots, float* scratch) const {
    if (slots.column_stride == 1 && (size_of(slots.dtype) > 1 || group_ == 1)) return slots;
    simd_.load(slots, scratch, pitch_);
    return matrix_of(scratch, slots.rows, dim_);
  }

  Partial partial(const Call& call, std::int64_t number) const {
    return {outputs_.of(call) + number * group_ * pitch_, log_totals_.of(call) + number * group_};
  }

  std::int64_t heads() const { return key_heads_ * group_; }

  std::vector<ir::Operand> operands_;
  std::int64_t tokens_;
  std::int64_t key_heads_;
  /// How many heads of queries share one of keys.
  std::int64_t group_;
  std::int64_t dim_;
  std::int64_t pitch_;
  std::int64_t panel_;
  std::int64_t task_tokens_;
  std::int64_t first_task_partial_ = 0;
  Buffer<Job> jobs_;
  Buffer<float> outputs_;
  Buffer<double> log_totals_;
  Buffer<float> rows_;
  Buffer<float> state_;
  Buffer<float> key_block_;
  Buffer<float> value_block_;
  Buffer<float> scores_;
  Buffer<Word> mask_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const ir::CachedAttention&,
                                    const ir::Problem& problem) {
  return std::make_unique<CachedAttentionKernel>(machine, problem);
}

}  // namespace tenslet::cpu
