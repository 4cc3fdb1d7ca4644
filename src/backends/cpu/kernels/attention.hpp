// What attention and its gradient share. Both work on the scores of a block of keys against a
// panel of queries, held with a row for each key.
#pragma once

#include <bit>
#include <cmath>

#include "backends/cpu/kernel.hpp"
#include "backends/cpu/kernels/query_panel.hpp"
#include "backends/cpu/tiling.hpp"

namespace tenslet::cpu {

class AttentionBase : public Kernel {
 protected:
  static constexpr std::int64_t block_keys = QueryPanel::block_keys;
  static constexpr std::int64_t max_task_queries = QueryPanel::max_task_queries;

  /// Some of one head's queries or keys.
  struct Span {
    std::int64_t batch = 0;
    std::int64_t head = 0;
    std::int64_t first = 0;
    std::int64_t count = 0;

    std::int64_t end() const { return first + count; }
    /// Up to `most` of them, after skipping some.
    Span part(std::int64_t skipped, std::int64_t most) const {
      return {batch, head, first + skipped, std::min(most, count - skipped)};
    }
  };

  /// One head's matrices, cut down to the queries of a forward task and the keys that they see.
  struct Task {
    Span span;
    MatrixView q;
    MatrixView k;
    MatrixView v;
    MatrixView output;
  };

  /// The forward pass's inputs are the problem's last, from number `query`.
  AttentionBase(const Machine& machine, const char* kernel_name, const ir::Attention& attention,
                const ir::Problem& problem, std::size_t query)
      : Kernel(machine, kernel_name),
        operands_(operands_of(problem)),
        query_(query),
        output_(problem.inputs.size()),
        batch_(operands_[query].shape[0]),
        heads_(operands_[query].shape[1]),
        group_(heads_ / operands_[query + 1].shape[1]),
        queries_(operands_[query].shape[2]),
        keys_(operands_[query + 1].shape[2]),
        dim_(operands_[query].shape[3]),
        value_dim_(operands_[query + 2].shape[3]),
        diagonal_(attention.causal ? std::clamp(attention.diagonal, -queries_, keys_) : keys_),
        panel_(simd_.tile_columns),
        drops_(attention.dropout),
        generator_(problem.inputs.size() - 1) {
    if (problem.inputs.size() > query + (drops_ ? 4 : 3)) {
      const bool is_boolean = operands_[query + 3].dtype == bool_;
      mask_kind_ = is_boolean ? Scores::Mask::boolean : Scores::Mask::additive;
    }
  }

  void reserve_blocks(int workers) {
    const std::int64_t keys = std::min(keys_, block_keys);
    key_block_ = reserve(keys * padded_pitch(dim_), workers);
    value_block_ = reserve(keys * padded_pitch(value_dim_), workers);
    scores_ = reserve(keys * panel_, workers);
    mask_ = reserve<Word>(mask_kind_ == Scores::Mask::none ? 0 : keys * panel_, workers);
    seeds_ = reserve<Word>(drops_ ? max_task_queries : 0, workers);
  }

  /// How many keys are seen by any query before `end`.
  std::int64_t keys_seen(std::int64_t end) const {
    return std::clamp<std::int64_t>(end + diagonal_, 0, keys_);
  }

  MatrixView matrix(const Call& call, std::size_t operand, const Span& span) const {
    const Tile tile{
        {span.batch, span.head, span.first}, {2, span.count}, {3, operands_[operand].shape[3]}};
    return tile.of(operands_[operand], call.operands[operand]);
  }

  /// Calls `body(task, next)` for a range of the tasks that have `size` queries each. After the
  /// last, `next` is empty.
  template <class Body>
  void for_each_task(const Call& call, std::int64_t begin, std::int64_t end, std::int64_t size,
                     const Body& body) const {
    Task next = task(call, begin, size);
    for (std::int64_t number = begin; number < end; ++number) {
      const Task current = next;
      next = number + 1 < end ? task(call, number + 1, size) : Task{};
      body(current, next);
    }
  }

  static void store_statistics(const float* largest, const float* total, const MatrixView& to) {
    for (std::int64_t query = 0; query < to.rows; ++query) {
      const bool attends = total[query] != 0;
      *reinterpret_cast<float*>(to.at(query, 0)) = attends ? largest[query] : 0.0F;
      *reinterpret_cast<float*>(to.at(query, 1)) = attends ? std::log(total[query]) : INFINITY;
    }
  }

  static MatrixView block_of(const MatrixView& keys, std::int64_t first) {
    return keys.part(first, 0, std::min(block_keys, keys.rows - first), keys.columns);
  }

  /// Loads the mask for a panel and a block, and leaves the products to the caller. If the panel
  /// sees none of the block, `keys` is not positive.
  Scores scores_of(const Call& call, const Span& panel, std::int64_t first_key, int worker) const {
    const std::int64_t keys = std::min(block_keys, keys_seen(panel.end()) - first_key);
    if (keys > 0 && mask_kind_ != Scores::Mask::none) {
      const MatrixView part = matrix(call, query_ + 3, panel).part(0, first_key, panel.count, keys);
      simd_.load(part.transposed(), mask_.of(call, worker), panel_);
    }
    return {.data = scores_.of(call, worker),
            .keys = keys,
            .scale = std::bit_cast<float>(call.scalars[0]),
            .mask_kind = mask_kind_,
            .mask = mask_.of(call, worker),
            .diagonal = panel.first + diagonal_ - first_key};
  }

  /// Prepares dropout for up to `max_task_queries` queries.
  void draw_seeds(const Call& call, const Span& queries, int worker) const {
    if (!drops_) return;
    Word arguments[3];
    const Tile all{.columns = {0, 3}};
    simd_.load(all.of(operands_[generator_], call.operands[generator_]), arguments, 0);
    const std::int64_t row = (queries.batch * heads_ + queries.head) * queries_ + queries.first;
    simd_.random_bits(arguments, row, queries.count, seeds_.of(call, worker));
  }

  /// For the panel that starts at query `first` of those whose seeds were drawn.
  Dropout dropout_of(const Call& call, std::int64_t first, std::int64_t first_key,
                     int worker) const {
    if (!drops_) return {};
    return {.seeds = seeds_.of(call, worker) + first,
            .first_key = static_cast<Word>(first_key),
            .threshold = call.scalars[1],
            .factor = std::bit_cast<float>(call.scalars[2])};
  }

  std::vector<ir::Operand> operands_;
  /// The number of q, which k and v follow.
  std::size_t query_;
  std::size_t output_;
  std::int64_t batch_;
  std::int64_t heads_;
  /// How many heads of queries share one of keys, under GQA.
  std::int64_t group_;
  std::int64_t queries_;
  std::int64_t keys_;
  std::int64_t dim_;
  std::int64_t value_dim_;
  /// Query i sees keys up to i + diagonal, which without a causal mask is all of them.
  std::int64_t diagonal_;
  std::int64_t panel_;
  bool drops_;
  Scores::Mask mask_kind_ = Scores::Mask::none;
  Buffer<float> key_block_;
  Buffer<float> value_block_;

 private:
  Task task(const Call& call, std::int64_t number, std::int64_t size) const {
    const std::int64_t head_tasks = ceil_div(queries_, size);
    const std::int64_t batch = number / head_tasks / heads_;
    const std::int64_t head = number / head_tasks % heads_;
    // Under a causal mask later queries have more to do, so they go first.
    const std::int64_t first = (head_tasks - 1 - number % head_tasks) * size;
    const Span by_query{batch, head, first, std::min(size, queries_ - first)};
    const Span by_key{batch, head / group_, 0, keys_seen(by_query.end())};
    return {.span = by_query,
            .q = matrix(call, query_, by_query),
            .k = matrix(call, query_ + 1, by_key),
            .v = matrix(call, query_ + 2, by_key),
            .output = matrix(call, output_, by_query)};
  }

  std::size_t generator_;
  Buffer<float> scores_;
  Buffer<Word> mask_;
  Buffer<Word> seeds_;
};

/// For bfloat16 without dropout, on a processor that has its dot products.
std::unique_ptr<Kernel> make_bf16_attention(const Machine& machine, const ir::Attention& attention,
                                            const ir::Problem& problem);

}  // namespace tenslet::cpu
