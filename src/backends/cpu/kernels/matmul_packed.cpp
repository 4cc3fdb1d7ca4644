#include "backends/cpu/kernels/matmul_packed.hpp"

#include <limits>
#include <utility>

#include "runtime/derived.hpp"

namespace tenslet::cpu {
namespace {

/// However small the cache, a strip of a must be used enough to repay copying it.
constexpr std::int64_t min_block_columns = 96;
constexpr std::int64_t max_block_columns = 768;
/// The most rows in a task.
constexpr std::int64_t max_shared_rows = 256;
constexpr std::int64_t max_private_rows = 512;
/// Fewer rows would spend more time fetching a block of b than using it.
constexpr std::int64_t min_shared_rows = 32;
/// The largest b that is packed whole for one call.
constexpr std::int64_t max_shared_words = std::int64_t{16} << 20;
/// The least work that is worth another thread, in multiplications.
constexpr std::int64_t min_task_work = std::int64_t{1} << 18;

}  // namespace

PackedMatmul::PackedMatmul(const Machine& machine, const char* kernel_name,
                           const ir::Expr& epilogue, Layout layout, const Blocking& blocking,
                           std::optional<QuantizedMatrix> weights)
    : MatmulKernel(machine, kernel_name, epilogue, std::move(layout)),
      blocking_(blocking),
      weights_(weights),
      padded_n_(round_up(n_, blocking.kernel.columns)),
      whole_words_(batches_.count() * padded_n_ * words_for(k_)) {
  const std::int64_t work = batches_.count() * m_ * n_;
  const std::int64_t threads = pool_.workers(work, ceil_div(min_task_work, k_));
  // The block of b, the next one and the task's sums share the cache.
  const std::int64_t cached_words = machine.host.thread_cache_bytes / std::int64_t{sizeof(Word)};
  const std::int64_t slice_words = words_for(blocking.depth);
  const std::int64_t widest =
      std::clamp(cached_words * 3 / 8 / slice_words, min_block_columns, max_block_columns);
  shares_b_ = !weights && m_ > max_shared_rows && batches_.count() < threads * 2 &&
              whole_words_ <= max_shared_words;
  if (shares_b_) {
    cut_for_shared_b(threads, widest);
  } else {
    cut_for_private_b(threads, widest);
  }
  column_blocks_ = ceil_div(n_, width_);
  tasks_ = batches_.count() * column_blocks_ * (std::ssize(row_starts_) - 1);
  grain_ = ceil_div(min_task_work, std::max(work / tasks_, 8 * max_lanes) * k_);

  workers_ = pool_.workers(tasks_, shares_b_ ? 1 : grain_);
  c_pitch_ = padded_pitch(width_);
  b_ = shares_b_ ? reserve<Word>(whole_words_) : reserve<Word>(slice_words * width_, workers_);
  const std::int64_t kept_rows = k_ > blocking.depth ? row_starts_[1] : 1;
  c_ = reserve(round_up(kept_rows, blocking.kernel.rows) * c_pitch_, workers_);
}

/// Blocks of rows shrink towards the end, so that the threads finish together.
void PackedMatmul::cut_for_shared_b(std::int64_t threads, std::int64_t widest) {
  const std::int64_t row_blocks = batches_.count() * ceil_div(m_, min_shared_rows);
  const std::int64_t wanted_columns = ceil_div(n_, ceil_div(2 * threads, row_blocks));
  width_ = even_step(n_, std::min(widest, wanted_columns), blocking_.kernel.columns);
  const std::int64_t tasks_across = batches_.count() * ceil_div(n_, width_);
  for (std::int64_t row = 0; row < m_;) {
    row_starts_.push_back(row);
    const std::int64_t share = threads == 1 ? m_ : (m_ - row) * tasks_across / (2 * threads);
    row += round_up(std::clamp(share, min_shared_rows, max_shared_rows), blocking_.kernel.rows);
  }
  row_starts_.push_back(m_);
}

/// Each block of rows packs b again, and each block of columns fetches a again. This takes the cut
/// that ends soonest, if the slowest thread runs half a task late.
void PackedMatmul::cut_for_private_b(std::int64_t threads, std::int64_t widest) {
  const Microkernel& kernel = blocking_.kernel;
  const std::int64_t tallest = even_step(m_, max_private_rows, kernel.rows);
  std::int64_t least_time = std::numeric_limits<std::int64_t>::max();
  std::int64_t best_height = tallest;
  for (std::int64_t height = tallest; height > 0; height -= kernel.rows) {
    for (std::int64_t width = even_step(n_, widest, kernel.columns); width > 0;
         width -= kernel.columns) {
      const std::int64_t tasks = batches_.count() * ceil_div(m_, height) * ceil_div(n_, width);
      const std::int64_t half_rounds = 2 * ceil_div(tasks, threads) + (threads > 1 ? 1 : 0);
      const std::int64_t time = half_rounds * (height * width + blocking_.packing_rows * width +
                                               blocking_.fetching_columns * height);
      if (time >= least_time) continue;
      least_time = time;
      best_height = height;
      width_ = width;
    }
  }
  for (std::int64_t row = 0; row < m_; row += best_height) row_starts_.push_back(row);
  row_starts_.push_back(m_);
}

void PackedMatmul::run(const Call& call) const {
  std::shared_ptr<const std::byte> kept;
  if (!weights_ && batches_.count() == 1) {
    const runtime::Derivation derivation{
        "matmul",
        layout_.operands[1],
        {blocking_.kernel.columns, blocking_.kernel.depth_unit, blocking_.depth}};
    kept = runtime::derived_from(
        b_of(call, {}).data, derivation, whole_words_ * std::int64_t{sizeof(Word)},
        [&](std::byte* to) { pack_all(call, reinterpret_cast<Word*>(to)); });
  }
  const auto* whole = reinterpret_cast<const Word*>(kept.get());
  if (shares_b_ && !kept) {
    pack_all(call, b_.of(call));
    whole = b_.of(call);
  }

  const auto run_tasks = [&](std::int64_t begin, std::int64_t end, int worker) {
    const MicrokernelScope scope(blocking_.kernel);
    Interpreter epilogue = make_epilogue(call);
    for (; begin < end; ++begin) run_task(call, whole, begin, worker, epilogue);
  };
  if (!shares_b_) return pool_.split(tasks_, grain_, run_tasks);
  pool_.for_each(tasks_, [&](std::int64_t task, int worker) { run_tasks(task, task + 1, worker); });
}

MatrixView PackedMatmul::bytes_of(const Call& call, const Block& block) const {
  return weights_->bytes_of(call.operands[1],
                            {block.column, block.first, block.columns, block.depth});
}

/// The order is [batch, slice, panel].
std::int64_t PackedMatmul::offset_of(std::int64_t batch, const Block& block) const {
  return (batch * words_for(k_) + words_for(block.first)) * padded_n_ +
         block.column * words_for(block.depth);
}

/// Only quantized weights need a worker's memory to be packed.
void PackedMatmul::pack_all(const Call& call, Word* to) const {
  const std::int64_t panel = blocking_.kernel.columns;
  const std::int64_t depth = blocking_.depth;
  const std::int64_t panels = padded_n_ / panel;
  const std::int64_t slices = ceil_div(k_, depth);
  const std::int64_t count = batches_.count() * slices * panels;
  pool_.split(count, grain_for(depth * panel), [&](std::int64_t at, std::int64_t end, int) {
    while (at < end) {
      const std::int64_t batch = at / panels / slices;
      const std::int64_t first = at / panels % slices * depth;
      const std::int64_t column = at % panels * panel;
      const std::int64_t taken = std::min(end - at, panels - at % panels);
      const Block block{batches_[batch], first, std::min(depth, k_ - first), column,
                        std::min(taken * panel, n_ - column)};
      pack(call, block, to + offset_of(batch, block), 0);
      at += taken;
    }
  });
}

/// Tasks that run at the same time share rows of a.
void PackedMatmul::run_task(const Call& call, const Word* whole, std::int64_t task, int worker,
                            Interpreter& epilogue) const {
  const std::int64_t depth = blocking_.depth;
  const std::int64_t strip_rows = blocking_.kernel.rows;
  const std::int64_t row_block = task / column_blocks_ / batches_.count();
  const std::int64_t batch_number = task / column_blocks_ % batches_.count();
  const std::int64_t top = row_starts_[row_block];
  const std::int64_t height = row_starts_[row_block + 1] - top;
  const std::int64_t column = task % column_blocks_ * width_;
  const std::int64_t columns = std::min(width_, n_ - column);
  const std::int64_t strips = ceil_div(height, strip_rows);
  const Tile batch = batches_[batch_number];
  const MatrixView a = a_of(call, batch).part(top, 0, height, k_);

  const auto a_strip = [&](std::int64_t row, std::int64_t first) {
    return a.part(row, first, std::min(strip_rows, height - row), std::min(depth, k_ - first));
  };
  const auto block_at = [&](std::int64_t first) {
    return Block{batch, first, std::min(depth, k_ - first), column, columns};
  };
  // Where a block comes from: packed already, or as the caller gave it.
  const auto source_of = [&](const Block& block) {
    if (weights_) return bytes_of(call, block);
    if (whole == nullptr) return part_of_b(call, block);
    const std::int64_t panel = blocking_.kernel.columns;
    auto* packed = const_cast<Word*>(whole + offset_of(batch_number, block));
    const std::int64_t rows = ceil_div(columns, panel) * words_for(block.depth);
    return MatrixView{reinterpret_cast<std::byte*>(packed), float32, rows, panel, panel, 1};
  };

  for (std::int64_t first = 0; first < k_; first += depth) {
    const bool is_last = first + depth >= k_;
    const Block block = block_at(first);
    if (whole == nullptr) pack(call, block, b_.of(call, worker), worker);
    const Word* b = whole != nullptr ? whole + offset_of(batch_number, block) : b_.of(call, worker);
    const MatrixView next = is_last ? MatrixView{} : source_of(block_at(first + depth));
    for (std::int64_t strip = 0; strip < strips; ++strip) {
      const std::int64_t row = strip * strip_rows;
      const MatrixView rows = a_strip(row, first);
      const Tile tile = product_tile(batch, top + row, column, rows.rows, columns);

      PrefetchList ahead;
      if (strip + 1 < strips) {
        add_rows(call, a_strip(row + strip_rows, first), top + row + strip_rows, first, ahead);
      } else if (!is_last) {
        add_rows(call, a_strip(0, first + depth), top, first + depth, ahead);
      }
      if (is_last) {
        add_epilogue_operands(call, tile, ahead);
      } else {
        ahead.add(next, strip, strips);
      }

      float* sums = c_.of(call, worker) + (k_ > depth ? row * c_pitch_ : 0);
      multiply(call, {block, rows, top + row, b, sums, c_pitch_, ahead.regions()}, worker);
      if (is_last) finish(epilogue, tile, sums, c_pitch_);
    }
  }
}

void PackedMatmul::add_epilogue_operands(const Call& call, const Tile& tile,
                                         PrefetchList& ahead) const {
  for (std::size_t number = 2; number < layout_.operands.size(); ++number) {
    const MatrixView matrix = tile.of(layout_.operands[number], call.operands[number]);
    // What is broadcast stays in the cache.
    if (matrix.row_stride == 0 || matrix.column_stride == 0) continue;
    if (std::cmp_less(number, layout_.first_output)) {
      ahead.add(matrix);
    } else {
      ahead.add_output(matrix);
    }
  }
}

}  // namespace tenslet::cpu
