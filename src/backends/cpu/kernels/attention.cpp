// Attention with an online softmax, after FlashAttention, computed as its transpose: the lanes of a
// vector are queries. So the softmax needs no sums across lanes, and keys and values, which supply
// the broadcast operand of both products, are never transposed.
//
// A task is a few panels of one head's queries. It takes the keys a block at a time, and each
// panel keeps its running maximum, total and output from one block to the next. Heads are
// strided, which defeats the hardware's prefetcher, so the products fetch the next block.
#include "backends/cpu/kernels/attention.hpp"

#include "backends/cpu/prefetch_list.hpp"

namespace tenslet::cpu {
namespace {

class AttentionKernel final : public AttentionBase {
 public:
  AttentionKernel(const Machine& machine, const ir::Attention& attention,
                  const ir::Problem& problem)
      : AttentionBase(machine, "attention", attention, problem, 0) {
    const std::int64_t all_heads = batch_ * heads_;
    const std::int64_t panels = ceil_div(queries_, panel_);
    const std::int64_t task_panels = std::clamp<std::int64_t>(
        all_heads * panels / (std::int64_t{4} * pool_.size()), 1, max_task_queries / panel_);
    task_queries_ = ceil_div(panels, ceil_div(panels, task_panels)) * panel_;
    tasks_ = all_heads * ceil_div(queries_, task_queries_);
    grain_ = grain_for(ceil_div(std::min(queries_, task_queries_), max_lanes) * keys_ * dim_);

    const int workers = pool_.workers(tasks_, grain_);
    state_ = reserve(task_queries_ * state_rows(), workers);
    reserve_blocks(workers);
  }

  void run(const Call& call) const override {
    pool_.split(tasks_, grain_, [&](std::int64_t begin, std::int64_t end, int worker) {
      for_each_task(call, begin, end, task_queries_, [&](const Task& task, const Task& next) {
        run_task(call, task, next, worker);
      });
    });
  }

 private:
  std::int64_t state_rows() const { return QueryPanel::state_rows(dim_, value_dim_); }

  /// Calls `body(first, panel)` for each panel, with its first query within the task.
  template <class Body>
  void for_each_panel(const Task& task, float* state, const Body& body) const {
    for (std::int64_t first = 0; first < task.q.rows; first += panel_) {
      body(first,
           QueryPanel(simd_, state, std::min(panel_, task.q.rows - first), dim_, value_dim_));
      state += state_rows() * panel_;
    }
  }

  void run_task(const Call& call, const Task& task, const Task& next, int worker) const {
    float* state = state_.of(call, worker);
    for_each_panel(task, state, [&](std::int64_t first, const QueryPanel& panel) {
      panel.start(task.q.part(first, 0, panel.size(), dim_));
    });
    draw_seeds(call, task.span, worker);
    for (std::int64_t first_key = 0; first_key < task.k.rows; first_key += block_keys) {
      attend_to_block(call, task, next, first_key, worker);
    }
    for_each_panel(task, state, [&](std::int64_t first, const QueryPanel& panel) {
      panel.finish(task.output.part(first, 0, panel.size(), value_dim_));
      if (output_ + 1 < operands_.size()) {
        store_statistics(panel.softmax().largest, panel.softmax().total,
                         matrix(call, output_ + 1, task.span.part(first, panel.size())));
      }
    });
  }

  void attend_to_block(const Call& call, const Task& task, const Task& next, std::int64_t first_key,
                       int worker) const {
    float* keys = key_block_.of(call, worker);
    float* values = value_block_.of(call, worker);
    simd_.load(block_of(task.k, first_key), keys, padded_pitch(dim_));
    simd_.load(block_of(task.v, first_key), values, padded_pitch(value_dim_));

    const bool is_last = first_key + block_keys >= task.k.rows;
    const MatrixView next_keys =
        is_last ? block_of(next.k, 0) : block_of(task.k, first_key + block_keys);
    const MatrixView next_values =
        is_last ? block_of(next.v, 0) : block_of(task.v, first_key + block_keys);
    const std::int64_t panels = ceil_div(task.q.rows, panel_);

    float* state = state_.of(call, worker);
    for_each_panel(task, state, [&](std::int64_t first, const QueryPanel& panel) {
      const Scores scores = scores_of(call, task.span.part(first, panel.size()), first_key, worker);
      if (scores.keys <= 0) return;
      const auto share_of = [&](const MatrixView& always, const MatrixView& if_last) {
        PrefetchList ahead;
        ahead.add(always, first / panel_, panels);
        if (is_last) ahead.add(if_last, first / panel_, panels);
        return ahead;
      };

      panel.score(keys, scores, share_of(next_keys, task.output).regions());
      simd_.softmax_update(scores, panel.softmax());
      if (drops_) simd_.drop(scores, panel.size(), dropout_of(call, first, first_key, worker));
      panel.add_values(values, scores, share_of(next_values, next.q).regions());
    });
  }

  std::int64_t task_queries_ = 0;
  std::int64_t tasks_ = 0;
  std::int64_t grain_ = 1;
  Buffer<float> state_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const ir::Attention& attention,
                                    const ir::Problem& problem) {
  if (machine.simd.bf16_dots != nullptr && problem.inputs[0].dtype == bfloat16 &&
      !attention.dropout) {
    return make_bf16_attention(machine, attention, problem);
  }
  return std::make_unique<AttentionKernel>(machine, attention, problem);
}

}  // namespace tenslet::cpu
