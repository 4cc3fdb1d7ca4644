// Attention with an online softmax, computed as its transpose: the lanes of a vector are queries.
// So the softmax needs no sums across lanes, and keys and values, which supply the broadcast
// operand of both products, are never transposed.
//
// A task is a few panels of one head's queries. It takes the keys a block at a time, and each
// panel keeps its running maximum, total and output from one block to the next.
#include <bit>
#include <cmath>

#include "backends/cpu/kernel.hpp"
#include "backends/cpu/tiling.hpp"

namespace tenslet::cpu {
namespace {

/// A panel's scores for this many keys fit the first-level cache.
constexpr std::int64_t block_keys = 128;
/// Over this many queries, the cost of fetching a block of keys and values fades.
constexpr std::int64_t max_task_queries = 192;

enum Input : std::uint8_t { query, key, value, mask };

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const Machine& machine, const ir::Attention& attention,
                  const ir::Problem& problem)
      : Kernel(machine, "attention"),
        operands_(operands_of(problem)),
        heads_(operands_[query].shape[1]),
        group_(heads_ / operands_[key].shape[1]),
        queries_(operands_[query].shape[2]),
        keys_(operands_[key].shape[2]),
        dim_(operands_[query].shape[3]),
        value_dim_(operands_[value].shape[3]),
        diagonal_(attention.causal ? std::clamp(attention.diagonal, -queries_, keys_) : keys_),
        panel_(simd_.tile_columns) {
    if (problem.inputs.size() > mask) {
      mask_kind_ = operands_[mask].dtype == bool_ ? Scores::Mask::boolean : Scores::Mask::additive;
    }
    const std::int64_t all_heads = operands_[query].shape[0] * heads_;
    const std::int64_t panels = ceil_div(queries_, panel_);
    const std::int64_t task_panels = std::clamp<std::int64_t>(
        all_heads * panels / (std::int64_t{4} * pool_.size()), 1, max_task_queries / panel_);
    task_queries_ = ceil_div(panels, ceil_div(panels, task_panels)) * panel_;
    head_tasks_ = ceil_div(queries_, task_queries_);
    tasks_ = all_heads * head_tasks_;
    grain_ = grain_for(ceil_div(std::min(queries_, task_queries_), max_lanes) * keys_ * dim_);

    const int workers = pool_.workers(tasks_, grain_);
    const std::int64_t keys = std::min(keys_, block_keys);
    state_ = reserve(task_queries_ * state_rows(), workers);
    key_block_ = reserve(keys * padded(dim_), workers);
    value_block_ = reserve(keys * padded(value_dim_), workers);
    scores_ = reserve(keys * panel_, workers);
    mask_ = reserve<Word>(mask_kind_ == Scores::Mask::none ? 0 : keys * panel_, workers);
  }

  void run(const Call& call) const override {
    pool_.split(tasks_, grain_, [&](std::int64_t begin, std::int64_t end, int worker) {
      for (std::int64_t task = begin; task < end; ++task) run_task(call, task, worker);
    });
  }

 private:
  /// Rows that are a large power of two apart would compete for the same cache sets.
  static std::int64_t padded(std::int64_t dim) { return dim % 64 == 0 ? dim + max_lanes : dim; }

  /// A panel's state is its queries, then its output, its totals and its largest scores.
  std::int64_t state_rows() const { return dim_ + value_dim_ + 2; }

  OnlineSoftmax softmax_of(float* state, std::int64_t queries) const {
    float* output = state + dim_ * panel_;
    float* total = output + value_dim_ * panel_;
    return {queries, value_dim_, total + panel_, total, output};
  }

  /// One head's matrix of an operand. `head` counts through all batches.
  Plane matrix(const Call& call, std::size_t number, std::int64_t head) const {
    const ir::Operand& operand = operands_[number];
    const bool is_grouped = number == key || number == value;
    const Tile tile{{head / heads_, head % heads_ / (is_grouped ? group_ : 1)},
                    {2, operand.shape[2]},
                    {3, operand.shape[3]}};
    return tile.of(operand, call.operands[number]);
  }

  /// How many keys are seen by any query before `end`.
  std::int64_t keys_seen(std::int64_t end) const {
    return std::clamp<std::int64_t>(end + diagonal_, 0, keys_);
  }

  void run_task(const Call& call, std::int64_t task, int worker) const {
    const std::int64_t head = task / head_tasks_;
    // Under a causal mask later queries have more to do, so they go first.
    const std::int64_t begin = (head_tasks_ - 1 - task % head_tasks_) * task_queries_;
    const std::int64_t end = std::min(queries_, begin + task_queries_);
    const auto for_each_panel = [&](const auto& body) {
      float* state = state_.of(call, worker);
      for (std::int64_t first = begin; first < end; first += panel_) {
        body(first, state, softmax_of(state, std::min(panel_, end - first)));
        state += state_rows() * panel_;
      }
    };

    const Plane q = matrix(call, query, head);
    for_each_panel([&](std::int64_t first, float* state, const OnlineSoftmax& softmax) {
      std::fill(softmax.queries < panel_ ? state : softmax.output, softmax.largest, 0.0F);
      std::fill_n(softmax.largest, panel_, -INFINITY);
      simd_.load(q.part(first, 0, softmax.queries, dim_).transposed(), state, panel_);
    });

    const Plane k = matrix(call, key, head);
    const Plane v = matrix(call, value, head);
    for (std::int64_t first_key = 0; first_key < keys_seen(end); first_key += block_keys) {
      const std::int64_t keys = std::min(block_keys, keys_seen(end) - first_key);
      simd_.load(k.part(first_key, 0, keys, dim_), key_block_.of(call, worker), padded(dim_));
      simd_.load(v.part(first_key, 0, keys, value_dim_), value_block_.of(call, worker),
                 padded(value_dim_));
      for_each_panel([&](std::int64_t first, float* state, const OnlineSoftmax& softmax) {
        const Scores scores{
            .data = scores_.of(call, worker),
            .keys = std::min(keys, keys_seen(first + softmax.queries) - first_key),
            .scale = std::bit_cast<float>(call.scalars[0]),
            .mask_kind = mask_kind_,
            .mask = mask_.of(call, worker),
            .diagonal = first + diagonal_ - first_key,
        };
        if (scores.keys <= 0) return;
        if (mask_kind_ != Scores::Mask::none) {
          const Plane part =
              matrix(call, mask, head).part(first, first_key, softmax.queries, scores.keys);
          simd_.load(part.transposed(), mask_.of(call, worker), panel_);
        }
        attend(call, worker, state, scores, softmax);
      });
    }

    const Plane output = matrix(call, operands_.size() - 1, head);
    for_each_panel([&](std::int64_t first, float*, const OnlineSoftmax& softmax) {
      simd_.conclude(softmax);
      simd_.store(softmax.output, panel_,
                  output.part(first, 0, softmax.queries, value_dim_).transposed());
    });
  }

  /// Takes one panel of queries through the block of keys and values that has been loaded.
  void attend(const Call& call, int worker, const float* queries, const Scores& scores,
              const OnlineSoftmax& softmax) const {
    simd_.multiply({.rows = scores.keys,
                    .columns = softmax.queries,
                    .depth = dim_,
                    .a = key_block_.of(call, worker),
                    .a_row_stride = padded(dim_),
                    .a_depth_stride = 1,
                    .b = queries,
                    .c = scores.data,
                    .c_pitch = panel_});
    simd_.weigh(scores, softmax);
    simd_.multiply({.rows = value_dim_,
                    .columns = softmax.queries,
                    .depth = scores.keys,
                    .a = value_block_.of(call, worker),
                    .a_row_stride = 1,
                    .a_depth_stride = padded(value_dim_),
                    .b = scores.data,
                    .c = softmax.output,
                    .c_pitch = panel_,
                    .accumulate = true});
  }

  std::vector<ir::Operand> operands_;
  std::int64_t heads_;
  /// How many heads of queries share one of keys.
  std::int64_t group_;
  std::int64_t queries_;
  std::int64_t keys_;
  std::int64_t dim_;
  std::int64_t value_dim_;
  /// Query i sees keys up to i + diagonal, which without a causal mask is all of them.
  std::int64_t diagonal_;
  std::int64_t panel_;
  Scores::Mask mask_kind_ = Scores::Mask::none;
  std::int64_t task_queries_ = 0;
  std::int64_t head_tasks_ = 0;
  std::int64_t tasks_ = 0;
  std::int64_t grain_ = 1;
  Buffer<float> state_;
  Buffer<float> key_block_;
  Buffer<float> value_block_;
  Buffer<float> scores_;
  Buffer<Word> mask_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const ir::Attention& attention,
                                    const ir::Problem& problem) {
  return std::make_unique<AttentionKernel>(machine, attention, problem);
}

}  // namespace tenslet::cpu
