// The general matrix product, blocked and packed as in GotoBLAS and BLIS.
//
// A task is a block of the product, and one thread takes it through the whole depth, so threads
// never wait for one another. For each slice of the depth, a block of b, packed into f32 panels,
// stays in the L2 cache while strips of a, one register tile high, pass over it. While a
// strip is multiplied, what the next one needs is prefetched. After the last slice, the epilogue
// runs on each strip while that is still in the L1 cache.
//
// If many tasks use the same blocks of b, all the threads first pack it together, which is the
// only barrier. Otherwise each task packs its own blocks as it goes. Quantized weights always go
// that way, a panel at a time, so they are never whole as floats.
#include "backends/cpu/kernels/matmul.hpp"
#include "backends/cpu/prefetch_list.hpp"

namespace tenslet::cpu {
namespace {

/// The deepest slice. It fixes the order of the sums, so it must not depend on the machine.
constexpr std::int64_t max_depth = 384;
/// However small the cache, a strip of a must be used enough to repay copying it.
constexpr std::int64_t min_block_columns = 96;
constexpr std::int64_t max_block_columns = 768;
/// The most rows in a task.
constexpr std::int64_t max_shared_rows = 256;
constexpr std::int64_t max_private_rows = 512;
/// Fewer rows would spend more time fetching a block of b than using it.
constexpr std::int64_t min_shared_rows = 32;
/// The largest b that is packed whole, in floats.
constexpr std::int64_t max_shared_elements = std::int64_t{16} << 20;
/// The least work that is worth another thread, in multiplications.
constexpr std::int64_t min_task_work = std::int64_t{1} << 18;

class PackedMatmul final : public MatmulKernel {
 public:
  PackedMatmul(const Machine& machine, const ir::Expr& epilogue, Layout layout,
               const std::optional<QuantizedMatrix>& weights)
      : MatmulKernel(machine, "matmul_packed", epilogue, std::move(layout)),
        weights_(weights),
        panel_(simd_.tile_columns),
        strip_(simd_.tile_rows),
        depth_(even_step(k_, max_depth, depth_unit())),
        padded_n_(round_up(n_, panel_)) {
    const std::int64_t work = batches_.count() * m_ * n_;
    const std::int64_t threads = pool_.workers(work, ceil_div(min_task_work, k_));
    // The block of b, the next one and the task's sums share the cache.
    const std::int64_t cached_floats =
        machine.host.thread_cache_bytes / std::int64_t{sizeof(float)};
    const std::int64_t widest =
        std::clamp(cached_floats * 3 / 8 / depth_, min_block_columns, max_block_columns);
    shares_b_ = !weights && m_ > max_shared_rows && batches_.count() < threads * 2 &&
                batches_.count() * padded_n_ <= max_shared_elements / k_;
    if (shares_b_) {
      cut_for_shared_b(threads, widest);
    } else {
      cut_for_private_b(threads, widest);
    }
    column_blocks_ = ceil_div(n_, width_);
    tasks_ = batches_.count() * column_blocks_ * (std::ssize(row_starts_) - 1);
    grain_ = ceil_div(min_task_work, std::max(work / tasks_, 8 * max_lanes) * k_);

    const int workers = pool_.workers(tasks_, shares_b_ ? 1 : grain_);
    a_pitch_ = padded_pitch(depth_);
    c_pitch_ = padded_pitch(width_);
    a_ = reserve(strip_ * a_pitch_, workers);
    b_ = shares_b_ ? reserve(batches_.count() * padded_n_ * k_) : reserve(depth_ * width_, workers);
    unpacked_ = reserve(weights ? panel_ * a_pitch_ : 0, workers);
    c_ = reserve((k_ > depth_ ? row_starts_[1] : strip_) * c_pitch_, workers);
  }

  void run(const Call& call) const override {
    const auto run_tasks = [&](std::int64_t begin, std::int64_t end, int worker) {
      Interpreter epilogue = make_epilogue(call);
      for (std::int64_t task = begin; task < end; ++task) run_task(call, task, worker, epilogue);
    };
    if (!shares_b_) return pool_.split(tasks_, grain_, run_tasks);
    pack_all(call);
    pool_.for_each(tasks_,
                   [&](std::int64_t task, int worker) { run_tasks(task, task + 1, worker); });
  }

 private:
  std::int64_t depth_unit() const {
    if (weights_) return QuantizedMatrix::slice_columns;
    return k_ > max_depth ? max_lanes : 1;
  }

  /// Blocks of rows shrink towards the end, so that the threads finish together.
  void cut_for_shared_b(std::int64_t threads, std::int64_t widest) {
    const std::int64_t row_blocks = batches_.count() * ceil_div(m_, min_shared_rows);
    const std::int64_t wanted_columns = ceil_div(n_, ceil_div(2 * threads, row_blocks));
    width_ = even_step(n_, std::min(widest, wanted_columns), panel_);
    const std::int64_t tasks_across = batches_.count() * ceil_div(n_, width_);
    for (std::int64_t row = 0; row < m_;) {
      row_starts_.push_back(row);
      const std::int64_t share = threads == 1 ? m_ : (m_ - row) * tasks_across / (2 * threads);
      row += round_up(std::clamp(share, min_shared_rows, max_shared_rows), strip_);
    }
    row_starts_.push_back(m_);
  }

  /// Each block of rows packs b again, so the columns are divided first.
  void cut_for_private_b(std::int64_t threads, std::int64_t widest) {
    const std::int64_t wanted = ceil_div(threads, batches_.count());
    const std::int64_t row_blocks =
        std::max(ceil_div(m_, max_private_rows), wanted / ceil_div(n_, panel_));
    const std::int64_t height = round_up(ceil_div(m_, row_blocks), strip_);
    for (std::int64_t row = 0; row < m_; row += height) row_starts_.push_back(row);
    row_starts_.push_back(m_);
    // Several tasks for each thread even out their speeds.
    const std::int64_t column_blocks =
        threads == 1 ? 1 : ceil_div(4 * threads, batches_.count() * row_blocks);
    width_ = even_step(n_, std::min(widest, ceil_div(n_, column_blocks)), panel_);
  }

  /// Packs [depth, columns] of b into panels, and pads the last with zeros.
  void pack(const MatrixView& b, float* to) const {
    const std::int64_t whole_columns = b.columns / panel_ * panel_;
    if (whole_columns < b.columns) std::fill_n(to + whole_columns * b.rows, panel_ * b.rows, 0.0F);
    // Contiguous rows are taken a few at a time, so that each is read from end to end.
    const std::int64_t height = b.column_stride == 1 ? 8 : b.rows;
    for (std::int64_t row = 0; row < b.rows; row += height) {
      const std::int64_t rows = std::min(height, b.rows - row);
      for (std::int64_t column = 0; column < b.columns; column += panel_) {
        simd_.load(b.part(row, column, rows, std::min(panel_, b.columns - column)),
                   to + column * b.rows + row * panel_, panel_);
      }
    }
  }

  /// Packs the transpose of a part of the quantized weights.
  void pack_weights(const Call& call, const QuantizedMatrix& weights, QuantizedMatrix::Part part,
                    float* to, int worker) const {
    float* values = unpacked_.of(call, worker);
    for (const std::int64_t end = part.row + part.rows; part.row < end; part.row += panel_) {
      part.rows = std::min(panel_, end - part.row);
      weights.unpack(call.operands[1], part, values, a_pitch_);
      pack({reinterpret_cast<std::byte*>(values), float32, part.columns, part.rows, 1, a_pitch_},
           to);
      to += panel_ * part.columns;
    }
  }

  /// The shared b is [batch, slice, panel, depth, column].
  float* shared_block(const Call& call, std::int64_t batch, std::int64_t first,
                      std::int64_t column) const {
    return b_.of(call) + (batch * k_ + first) * padded_n_ + column * std::min(depth_, k_ - first);
  }

  void pack_all(const Call& call) const {
    const std::int64_t panels = padded_n_ / panel_;
    const std::int64_t slices = ceil_div(k_, depth_);
    const std::int64_t count = batches_.count() * slices * panels;
    pool_.split(count, grain_for(depth_ * panel_), [&](std::int64_t at, std::int64_t end, int) {
      while (at < end) {
        const std::int64_t batch = at / panels / slices;
        const std::int64_t first = at / panels % slices * depth_;
        const std::int64_t column = at % panels * panel_;
        const std::int64_t taken = std::min(end - at, panels - at % panels);
        const MatrixView b = b_of(call, batches_[batch]);
        pack(b.part(first, column, std::min(depth_, k_ - first),
                    std::min(taken * panel_, n_ - column)),
             shared_block(call, batch, first, column));
        at += taken;
      }
    });
  }

  /// Tasks that run at the same time share rows of a.
  void run_task(const Call& call, std::int64_t task, int worker, Interpreter& epilogue) const {
    const std::int64_t row_block = task / column_blocks_ / batches_.count();
    const std::int64_t batch_number = task / column_blocks_ % batches_.count();
    const std::int64_t top = row_starts_[row_block];
    const std::int64_t height = row_starts_[row_block + 1] - top;
    const std::int64_t column = task % column_blocks_ * width_;
    const std::int64_t columns = std::min(width_, n_ - column);
    const std::int64_t strips = ceil_div(height, strip_);
    const Tile batch = batches_[batch_number];
    const MatrixView a = a_of(call, batch).part(top, 0, height, k_);
    const MatrixView b = b_of(call, batch).part(0, column, k_, columns);

    const auto a_strip = [&](std::int64_t row, std::int64_t first) {
      return a.part(row, first, std::min(strip_, height - row), std::min(depth_, k_ - first));
    };
    // Where a slice's block of b comes from: packed already, or as the caller gave it.
    const auto b_block = [&](std::int64_t first) {
      const std::int64_t depth = std::min(depth_, k_ - first);
      if (weights_) return weights_->bytes_of(call.operands[1], {column, first, columns, depth});
      if (!shares_b_) return b.part(first, 0, depth, columns);
      auto* packed = reinterpret_cast<std::byte*>(shared_block(call, batch_number, first, column));
      return MatrixView{packed, float32, ceil_div(columns, panel_) * depth, panel_, panel_, 1};
    };

    for (std::int64_t first = 0; first < k_; first += depth_) {
      const bool is_last = first + depth_ >= k_;
      float* packed =
          shares_b_ ? shared_block(call, batch_number, first, column) : b_.of(call, worker);
      if (weights_) {
        const std::int64_t depth = std::min(depth_, k_ - first);
        pack_weights(call, *weights_, {column, first, columns, depth}, packed, worker);
      } else if (!shares_b_) {
        pack(b_block(first), packed);
      }
      for (std::int64_t strip = 0; strip < strips; ++strip) {
        const std::int64_t row = strip * strip_;
        const MatrixView rows = a_strip(row, first);
        const Tile tile = product_tile(batch, top + row, column, rows.rows, columns);

        PrefetchList ahead;
        if (strip + 1 < strips) {
          ahead.add(a_strip(row + strip_, first));
        } else if (!is_last) {
          ahead.add(a_strip(0, first + depth_));
        }
        if (is_last) {
          add_epilogue_operands(call, tile, ahead);
        } else {
          ahead.add(b_block(first + depth_), strip, strips);
        }

        float* sums = c_.of(call, worker) + (k_ > depth_ ? row * c_pitch_ : 0);
        simd_.load(rows, a_.of(call, worker), a_pitch_);
        simd_.multiply({.rows = rows.rows,
                        .columns = columns,
                        .depth = rows.columns,
                        .a = a_.of(call, worker),
                        .a_row_stride = a_pitch_,
                        .a_depth_stride = 1,
                        .b = packed,
                        .c = sums,
                        .c_pitch = c_pitch_,
                        .accumulate = first > 0,
                        .ahead = ahead.regions()});
        if (is_last) finish(epilogue, tile, sums, c_pitch_);
      }
    }
  }

  void add_epilogue_operands(const Call& call, const Tile& tile, PrefetchList& ahead) const {
    for (std::size_t number = 2; number < layout_.operands.size(); ++number) {
      const MatrixView matrix = tile.of(layout_.operands[number], call.operands[number]);
      // What is broadcast stays in the cache.
      if (matrix.row_stride != 0 && matrix.column_stride != 0) ahead.add(matrix);
    }
  }

  std::optional<QuantizedMatrix> weights_;
  /// The columns in a panel, the rows in a strip, and the depth of a slice.
  std::int64_t panel_;
  std::int64_t strip_;
  std::int64_t depth_;
  std::int64_t padded_n_;
  bool shares_b_ = false;
  /// The columns in a task, and the row that each starts at, followed by m. No block of rows is
  /// taller than the first.
  std::int64_t width_ = 0;
  std::vector<std::int64_t> row_starts_;
  std::int64_t column_blocks_ = 0;
  std::int64_t tasks_ = 0;
  std::int64_t grain_ = 1;
  std::int64_t a_pitch_ = 0;
  std::int64_t c_pitch_ = 0;
  Buffer<float> a_;
  Buffer<float> b_;
  Buffer<float> unpacked_;
  Buffer<float> c_;
};

}  // namespace

std::unique_ptr<Kernel> make_packed_matmul(const Machine& machine, const ir::Expr& epilogue,
                                           MatmulKernel::Layout layout,
                                           const std::optional<QuantizedMatrix>& weights) {
  return std::make_unique<PackedMatmul>(machine, epilogue, std::move(layout), weights);
}

}  // namespace tenslet::cpu
