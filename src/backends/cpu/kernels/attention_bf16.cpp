// Attention in bfloat16, on the microkernel of the products, with an online softmax.
//
// A task is some of one head's queries. It packs the keys and values a block at a time, and strips
// of its queries pass over each block. A strip's scores have a row for each query, and its weights
// overwrite them as bfloat16. So the queries, the mask and the result are never transposed.
#include "backends/cpu/kernels/attention.hpp"
#include "backends/cpu/prefetch_list.hpp"
#include "backends/cpu/simd/dot_routines.hpp"
#include "backends/cpu/simd/row_softmax.hpp"

namespace tenslet::cpu {
namespace {

/// A strip's scores for this many keys fit the L1 cache. It fixes the order of the sums.
constexpr std::int64_t packed_keys = 256;
constexpr std::int64_t min_strip_rows = 16;
/// Over this many queries, the cost of packing a block fades.
constexpr std::int64_t max_task_rows = 512;

class Bf16Attention final : public AttentionBase {
 public:
  Bf16Attention(const Machine& machine, const ir::Attention& attention, const ir::Problem& problem)
      : AttentionBase(machine, "attention_bf16", attention, problem, 0),
        dots_(*simd_.bf16_dots),
        strip_(round_up(min_strip_rows, dots_.kernel.rows)),
        depth_(round_up(dim_, dots_.kernel.depth_unit)),
        block_(std::min(packed_keys, round_up(keys_, RowScores::key_unit))),
        score_pitch_(padded_pitch(block_)),
        output_pitch_(padded_pitch(value_dim_)) {
    const std::int64_t share = batch_ * heads_ * queries_ / (std::int64_t{4} * pool_.size());
    task_rows_ = even_step(queries_, std::clamp(share, 2 * strip_, max_task_rows), strip_);
    tasks_ = batch_ * heads_ * ceil_div(queries_, task_rows_);
    grain_ = grain_for(ceil_div(task_rows_, max_lanes) * keys_ * dim_);

    const int workers = pool_.workers(tasks_, grain_);
    packed_queries_ = reserve<std::uint16_t>(task_rows_ * depth_, workers);
    key_tiles_ = reserve<Word>(block_ * depth_ / 2, workers);
    value_tiles_ = reserve<Word>(block_ * round_up(value_dim_, dot_tile_columns) / 2, workers);
    strip_scores_ = reserve(strip_ * score_pitch_, workers);
    strip_mask_ = reserve<Word>(strip_ * score_pitch_, workers);
    state_ = reserve(task_rows_ * (output_pitch_ + 2), workers);
  }

  void run(const Call& call) const override {
    pool_.split(tasks_, grain_, [&](std::int64_t begin, std::int64_t end, int worker) {
      const MicrokernelScope scope(dots_.kernel);
      for_each_task(call, begin, end, task_rows_, [&](const Task& task, const Task& next) {
        run_task(call, task, next, worker);
      });
    });
  }

 private:
  /// From a task's query `first` on.
  RowSoftmax state_of(const Call& call, std::int64_t first, int worker) const {
    float* output = state_.of(call, worker);
    float* largest = output + task_rows_ * output_pitch_ + first;
    return {value_dim_, largest, largest + task_rows_, output + first * output_pitch_,
            output_pitch_};
  }

  void run_task(const Call& call, const Task& task, const Task& next, int worker) const {
    const std::int64_t rows = task.q.rows;
    const RowSoftmax state = state_of(call, 0, worker);
    dots_.pack_rows(task.q, depth_, packed_queries_.of(call, worker), depth_);
    std::fill_n(state.total, rows, 0.0F);
    for (std::int64_t first_key = 0; first_key < task.k.rows; first_key += block_) {
      attend_to_block(call, task, next, first_key, worker);
    }
    simd_.row_softmax_finalize(state, rows);
    simd_.store(state.output, output_pitch_, task.output);
    if (output_ + 1 < operands_.size()) {
      store_statistics(state.largest, state.total, matrix(call, output_ + 1, task.span));
    }
  }

  void attend_to_block(const Call& call, const Task& task, const Task& next, std::int64_t first_key,
                       int worker) const {
    // It is packed whole even under a causal mask, so that the size of a task changes nothing.
    const std::int64_t count = std::min(block_, keys_ - first_key);
    const std::int64_t value_depth = round_up(count, RowScores::key_unit);
    dots_.pack_columns(task.k.part(first_key, 0, count, dim_).transposed(), depth_,
                       key_tiles_.of(call, worker));
    dots_.pack_columns(task.v.part(first_key, 0, count, value_dim_), value_depth,
                       value_tiles_.of(call, worker));

    const bool is_last = first_key + block_ >= task.k.rows;
    const std::int64_t strips = ceil_div(task.q.rows, strip_);
    for (std::int64_t first = 0; first < task.q.rows; first += strip_) {
      const RowScores scores = strip_scores(call, task.span.part(first, strip_), first_key, worker);
      if (scores.keys <= 0) continue;
      // Heads are strided, which defeats the hardware's prefetcher.
      const auto share_of = [&](const MatrixView& here, const MatrixView& after) {
        const MatrixView& source = is_last ? after : here;
        const std::int64_t from = is_last ? 0 : first_key + block_;
        PrefetchList ahead;
        ahead.add(source.part(from, 0, std::min(block_, source.rows - from), source.columns),
                  first / strip_, strips);
        return ahead;
      };
      PrefetchList with_keys = share_of(task.k, next.k);
      PrefetchList with_values = share_of(task.v, next.v);
      if (is_last) {
        with_keys.add_output(task.output, first / strip_, strips);
        with_values.add(next.q, first / strip_, strips);
      }

      const RowSoftmax state = state_of(call, first, worker);
      dots_.multiply({.rows = scores.rows,
                      .columns = scores.keys,
                      .depth = depth_,
                      .a = packed_queries_.of(call, worker) + first * depth_,
                      .a_pitch = depth_,
                      .b = key_tiles_.of(call, worker),
                      .b_pitch = depth_ / 2 * dot_tile_columns,
                      .c = scores.data,
                      .c_pitch = score_pitch_,
                      .ahead = with_keys.regions()});
      simd_.row_softmax_update(scores, state);
      dots_.multiply({.rows = scores.rows,
                      .columns = value_dim_,
                      .depth = scores.padded_keys(),
                      .a = reinterpret_cast<const std::uint16_t*>(scores.data),
                      .a_pitch = 2 * score_pitch_,
                      .b = value_tiles_.of(call, worker),
                      .b_pitch = value_depth / 2 * dot_tile_columns,
                      .c = state.output,
                      .c_pitch = output_pitch_,
                      .accumulate = !scores.is_first,
                      .ahead = with_values.regions()});
    }
  }

  /// Loads the mask, and leaves the products to the caller. If the strip sees none of the block,
  /// `keys` is not positive.
  RowScores strip_scores(const Call& call, const Span& strip, std::int64_t first_key,
                         int worker) const {
    const std::int64_t keys = std::min(block_, keys_seen(strip.end()) - first_key);
    std::int64_t mask_pitch = 0;
    if (keys > 0 && mask_kind_ != Scores::Mask::none) {
      const MatrixView mask = matrix(call, query_ + 3, strip);
      if (mask.row_stride != 0) mask_pitch = round_up(keys, max_lanes);
      simd_.load(mask.part(0, first_key, mask_pitch == 0 ? 1 : strip.count, keys),
                 strip_mask_.of(call, worker), mask_pitch);
    }
    return {.data = strip_scores_.of(call, worker),
            .pitch = score_pitch_,
            .rows = strip.count,
            .keys = keys,
            .scale = std::bit_cast<float>(call.scalars[0]),
            .mask_kind = mask_kind_,
            .mask = strip_mask_.of(call, worker),
            .mask_pitch = mask_pitch,
            .diagonal = strip.first + diagonal_ - first_key,
            .is_first = first_key == 0};
  }

  const Bf16Routines& dots_;
  /// The queries in a strip, their padded dim, and the keys in a block.
  std::int64_t strip_;
  std::int64_t depth_;
  std::int64_t block_;
  std::int64_t score_pitch_;
  std::int64_t output_pitch_;
  std::int64_t task_rows_ = 0;
  std::int64_t tasks_ = 0;
  std::int64_t grain_ = 1;
  Buffer<std::uint16_t> packed_queries_;
  Buffer<Word> key_tiles_;
  Buffer<Word> value_tiles_;
  Buffer<float> strip_scores_;
  Buffer<Word> strip_mask_;
  Buffer<float> state_;
};

}  // namespace

std::unique_ptr<Kernel> make_bf16_attention(const Machine& machine, const ir::Attention& attention,
                                            const ir::Problem& problem) {
  return std::make_unique<Bf16Attention>(machine, attention, problem);
}

}  // namespace tenslet::cpu
