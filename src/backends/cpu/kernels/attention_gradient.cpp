// Attention's three gradients, from weights that are recomputed a block and a panel at a time.
//
// A query's gradient is summed over blocks of keys in order, and a key's and a value's over heads
// and panels in order. With enough heads, one task makes all three for a head of keys, in five
// products. With few, some tasks take queries and others a block of keys, which costs seven. The
// sums are the same either way, so the choice may depend on the number of threads.
#include <utility>

#include "backends/cpu/kernels/attention.hpp"

namespace tenslet::cpu {
namespace {

enum Input : std::uint8_t { result_gradient, result, statistics, query, key, value };

class AttentionGradientKernel final : public AttentionBase {
 public:
  AttentionGradientKernel(const Machine& machine, const ir::Attention& attention,
                          const ir::Problem& problem)
      : AttentionBase(machine, "attention_gradient", attention, problem, query),
        outputs_(problem.inputs.size()),
        key_heads_(heads_ / group_),
        chunk_(std::min(max_task_queries, round_up(queries_, panel_))) {
    const std::int64_t whole_tasks = batch_ * key_heads_;
    const std::int64_t key_tasks = ceil_div(keys_, block_keys);
    const std::int64_t query_tasks = group_ * ceil_div(queries_, chunk_);
    const std::int64_t whole_time = 5 * round_up(whole_tasks, pool_.size());
    if (7 * whole_tasks < whole_time && key_tasks + query_tasks > 2) {
      key_tasks_ = key_tasks;
      head_tasks_ = key_tasks + query_tasks;
    }
    tasks_ = whole_tasks * head_tasks_;
    grain_ = grain_for(ceil_div(queries_, max_lanes) * keys_ * dim_);

    const int workers = pool_.workers(tasks_, grain_);
    const std::int64_t task_keys = key_tasks_ == 0 ? keys_ : std::min(keys_, block_keys);
    reserve_blocks(workers);
    state_ = reserve(chunk_ * state_rows(), workers);
    score_gradients_ = reserve(std::max(std::min(keys_, block_keys), value_dim_) * panel_, workers);
    key_sums_ = reserve(task_keys * padded_pitch(dim_), workers);
    value_sums_ = reserve(task_keys * padded_pitch(value_dim_), workers);
  }

  void run(const Call& call) const override {
    pool_.split(tasks_, grain_, [&](std::int64_t begin, std::int64_t end, int worker) {
      for (std::int64_t number = begin; number < end; ++number) run_task(call, number, worker);
    });
  }

 private:
  struct Wanted {
    bool queries;
    /// And values.
    bool keys;
  };

  /// What is kept for a panel of queries, in rows as wide as a panel.
  struct Panel {
    /// These have a column for each query.
    float* q;
    float* gradient;
    float* q_sums;
    /// Two rows.
    float* statistics;
    float* delta;
    /// These have a row for each query, and are cut into panels of their own.
    float* q_rows;
    float* gradient_rows;
  };

  std::int64_t state_rows() const {
    return 2 * dim_ + value_dim_ + 3 + round_up(dim_, panel_) + round_up(value_dim_, panel_);
  }

  /// For the panel that starts at query `first` of the chunk in hand.
  Panel panel_at(const Call& call, std::int64_t first, int worker) const {
    float* next = state_.of(call, worker) + first * state_rows();
    const auto take = [&](std::int64_t rows) { return std::exchange(next, next + rows * panel_); };
    return {.q = take(dim_),
            .gradient = take(value_dim_),
            .q_sums = take(dim_),
            .statistics = take(2),
            .delta = take(1),
            .q_rows = take(round_up(dim_, panel_)),
            .gradient_rows = next};
  }

  void run_task(const Call& call, std::int64_t number, int worker) const {
    const std::int64_t part = number % head_tasks_;
    const std::int64_t head = number / head_tasks_;
    const Span keys{head / key_heads_, head % key_heads_, 0, keys_};
    if (key_tasks_ == 0) return sum_for_keys(call, keys, {.queries = true, .keys = true}, worker);
    if (part < key_tasks_) {
      const Span block = keys.part(part * block_keys, block_keys);
      return sum_for_keys(call, block, {.queries = false, .keys = true}, worker);
    }
    const std::int64_t chunk = part - key_tasks_;
    const Span queries{keys.batch, keys.head * group_ + chunk % group_, 0, queries_};
    run_chunk(call, queries.part(chunk / group_ * chunk_, chunk_), keys,
              {.queries = true, .keys = false}, worker);
  }

  /// Takes some keys past every query that shares them.
  void sum_for_keys(const Call& call, const Span& keys, Wanted wanted, int worker) const {
    float* key_sums = key_sums_.of(call, worker);
    float* value_sums = value_sums_.of(call, worker);
    std::fill_n(key_sums, keys.count * padded_pitch(dim_), 0.0F);
    std::fill_n(value_sums, keys.count * padded_pitch(value_dim_), 0.0F);
    for (std::int64_t member = 0; member < group_; ++member) {
      const Span queries{keys.batch, keys.head * group_ + member, 0, queries_};
      for (std::int64_t first = 0; first < queries_; first += chunk_) {
        const Span chunk = queries.part(first, chunk_);
        if (wanted.queries || keys_seen(chunk.end()) > keys.first) {
          run_chunk(call, chunk, keys, wanted, worker);
        }
      }
    }
    simd_.store(key_sums, padded_pitch(dim_), matrix(call, outputs_ + 1, keys));
    simd_.store(value_sums, padded_pitch(value_dim_), matrix(call, outputs_ + 2, keys));
  }

  /// A chunk is a few panels, which share the loading of each block.
  void run_chunk(const Call& call, const Span& chunk, const Span& keys, Wanted wanted,
                 int worker) const {
    draw_seeds(call, chunk, worker);
    for (std::int64_t first = 0; first < chunk.count; first += panel_) {
      load_panel(call, chunk.part(first, panel_), panel_at(call, first, worker), wanted, worker);
    }
    const std::int64_t seen = std::min(keys.end(), keys_seen(chunk.end())) - keys.first;
    for (std::int64_t done = 0; done < seen; done += block_keys) {
      const Span block = keys.part(done, block_keys);
      simd_.load(matrix(call, key, block), key_block_.of(call, worker), padded_pitch(dim_));
      simd_.load(matrix(call, value, block), value_block_.of(call, worker),
                 padded_pitch(value_dim_));
      for (std::int64_t first = 0; first < chunk.count; first += panel_) {
        const Scores scores = scores_of(call, chunk.part(first, panel_), block.first, worker);
        if (scores.keys <= 0) continue;
        const Step step{.panel = panel_at(call, first, worker),
                        .queries = std::min(panel_, chunk.count - first),
                        .scores = scores,
                        .dropout = dropout_of(call, first, block.first, worker),
                        .first_sum = done};
        run_step(call, step, wanted, worker);
      }
    }
    for (std::int64_t first = 0; wanted.queries && first < chunk.count; first += panel_) {
      const MatrixView to = matrix(call, outputs_, chunk.part(first, panel_));
      simd_.store(panel_at(call, first, worker).q_sums, panel_, to.transposed());
    }
  }

  void load_panel(const Call& call, const Span& queries, const Panel& panel, Wanted wanted,
                  int worker) const {
    const MatrixView q = matrix(call, query, queries);
    const MatrixView gradient = matrix(call, result_gradient, queries);
    // Lanes that hold nothing are zeroed, since subnormal leftovers would be slow.
    std::fill_n(panel.q, state_rows() * panel_, 0.0F);
    simd_.load(q.transposed(), panel.q, panel_);
    simd_.load(gradient.transposed(), panel.gradient, panel_);
    simd_.load(matrix(call, statistics, queries).transposed(), panel.statistics, panel_);
    float* results = score_gradients_.of(call, worker);
    simd_.load(matrix(call, result, queries).transposed(), results, panel_);
    simd_.column_dots(results, panel.gradient, value_dim_, panel.delta);
    if (!wanted.keys) return;
    load_as_panels(q, panel.q_rows);
    load_as_panels(gradient, panel.gradient_rows);
  }

  void load_as_panels(const MatrixView& from, float* to) const {
    for (std::int64_t column = 0; column < from.columns; column += panel_) {
      const MatrixView part =
          from.part(0, column, from.rows, std::min(panel_, from.columns - column));
      simd_.load(part, to + column * from.rows, panel_);
    }
  }

  /// One panel against the block that is loaded.
  struct Step {
    Panel panel;
    std::int64_t queries;
    Scores scores;
    Dropout dropout;
    /// The block's first row in the sums for keys and values.
    std::int64_t first_sum;
  };

  void run_step(const Call& call, const Step& step, Wanted wanted, int worker) const {
    const Panel& panel = step.panel;
    const float* keys = key_block_.of(call, worker);
    float* gradients = score_gradients_.of(call, worker);
    const auto dot = [&](const float* block, std::int64_t depth, const float* columns, float* to) {
      simd_.multiply({.rows = step.scores.keys,
                      .columns = step.queries,
                      .depth = depth,
                      .a = block,
                      .a_row_stride = padded_pitch(depth),
                      .a_depth_stride = 1,
                      .b = columns,
                      .c = to,
                      .c_pitch = panel_});
    };
    const auto add = [&](const float* factors, const float* rows, std::int64_t width, float* sums) {
      simd_.multiply({.rows = step.scores.keys,
                      .columns = width,
                      .depth = step.queries,
                      .a = factors,
                      .a_row_stride = panel_,
                      .a_depth_stride = 1,
                      .b = rows,
                      .c = sums + step.first_sum * padded_pitch(width),
                      .c_pitch = padded_pitch(width),
                      .accumulate = true});
    };

    dot(keys, dim_, panel.q, step.scores.data);
    dot(value_block_.of(call, worker), value_dim_, panel.gradient, gradients);
    simd_.weigh_gradients(step.scores,
                          {step.queries, panel.statistics, panel.statistics + panel_, panel.delta},
                          step.dropout, gradients);
    if (wanted.keys) {
      add(step.scores.data, panel.gradient_rows, value_dim_, value_sums_.of(call, worker));
      add(gradients, panel.q_rows, dim_, key_sums_.of(call, worker));
    }
    if (wanted.queries) {
      simd_.multiply({.rows = dim_,
                      .columns = step.queries,
                      .depth = step.scores.keys,
                      .a = keys,
                      .a_row_stride = 1,
                      .a_depth_stride = padded_pitch(dim_),
                      .b = gradients,
                      .c = panel.q_sums,
                      .c_pitch = panel_,
                      .accumulate = true});
    }
  }

  /// The number of the first.
  std::size_t outputs_;
  std::int64_t key_heads_;
  std::int64_t chunk_;
  /// A head of keys has this many tasks, of which the first `key_tasks_` take a block each.
  std::int64_t head_tasks_ = 1;
  std::int64_t key_tasks_ = 0;
  std::int64_t tasks_ = 0;
  std::int64_t grain_ = 1;
  Buffer<float> state_;
  Buffer<float> score_gradients_;
  Buffer<float> key_sums_;
  Buffer<float> value_sums_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const ir::AttentionGradient& gradient,
                                    const ir::Problem& problem) {
  return std::make_unique<AttentionGradientKernel>(machine, gradient.forward, problem);
}

}  // namespace tenslet::cpu
