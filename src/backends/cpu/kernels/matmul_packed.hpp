// The general matrix product, blocked and packed as in GotoBLAS and BLIS.
//
// A task is a block of the product, and one thread takes it through the whole depth, so threads
// never wait for one another. For each slice of the depth, a block of b, packed into panels, stays
// in the L2 cache while strips of a, one register tile high, pass over it. While a strip is
// multiplied, what the next one needs is prefetched. After the last slice, the epilogue runs on
// each strip while that is still in the L1 cache.
//
// A b that does not change is packed once, and kept. Otherwise, if many tasks use the same blocks
// of b, all the threads first pack it together, and if not, each task packs its own as it goes.
// Quantized weights always go that last way, so they are never held twice.
//
// Subclasses pack and multiply, in float32, bfloat16 or int8.
#pragma once

#include <optional>
#include <vector>

#include "backends/cpu/kernels/matmul.hpp"
#include "backends/cpu/prefetch_list.hpp"
#include "backends/cpu/simd/dot_routines.hpp"

namespace tenslet::cpu {

class PackedMatmul : public MatmulKernel {
 public:
  void run(const Call& call) const override;

 protected:
  struct Blocking {
    /// A panel and a strip are its columns and its rows.
    Microkernel kernel;
    /// The depth of a slice. It fixes the order of the sums, so it must not depend on the caches.
    std::int64_t depth;
    /// What a column of b takes for each of the kernel's units of depth.
    std::int64_t unit_words;
    /// Packing a block of b takes as long as multiplying it by this many rows, and fetching a strip
    /// of a as long as multiplying it by this many columns.
    std::int64_t packing_rows;
    std::int64_t fetching_columns;
  };

  /// Some columns of one slice of b.
  struct Block {
    Tile batch;
    std::int64_t first;
    std::int64_t depth;
    std::int64_t column;
    std::int64_t columns;
  };

  /// c = a times a packed block, or c plus that after the first slice.
  struct Strip {
    const Block& block;
    /// As the caller gave it, from row `top` of the whole.
    MatrixView a;
    std::int64_t top;
    const Word* b;
    float* c;
    std::int64_t c_pitch;
    std::span<const Region> ahead;
  };

  /// With `weights`, b is their transpose.
  PackedMatmul(const Machine& machine, const char* kernel_name, const ir::Expr& epilogue,
               Layout layout, const Blocking& blocking, std::optional<QuantizedMatrix> weights);

  virtual void pack(const Call& call, const Block& block, Word* to, int worker) const = 0;
  virtual void multiply(const Call& call, const Strip& strip, int worker) const = 0;
  /// What `multiply` will read for a part of a that starts at row `top` and column `first`.
  virtual void add_rows(const Call&, const MatrixView& a, std::int64_t /*top*/,
                        std::int64_t /*first*/, PrefetchList& ahead) const {
    ahead.add(a);
  }

  /// The words that a column of b takes, for some depth.
  std::int64_t words_for(std::int64_t depth) const {
    return ceil_div(depth, blocking_.kernel.depth_unit) * blocking_.unit_words;
  }

  /// How many tasks read each row of a.
  std::int64_t column_blocks() const { return column_blocks_; }

  /// A block of a b that is not quantized.
  MatrixView part_of_b(const Call& call, const Block& block) const {
    return b_of(call, block.batch).part(block.first, block.column, block.depth, block.columns);
  }

  /// Calls `pack_tile(blocks, to)` for each tile of a block of quantized weights.
  template <class PackTile>
  void for_each_tile(const Call& call, const Block& block, Word* to,
                     const PackTile& pack_tile) const {
    const MatrixView bytes = bytes_of(call, block);
    const std::int64_t slices = ceil_div(block.depth, QuantizedMatrix::slice_columns);
    const std::int64_t pitch = words_for(block.depth) * dot_tile_columns;
    for (std::int64_t tile = 0; tile < bytes.rows; ++tile) {
      pack_tile(Blocks{bytes.at(tile, 0), slices}, to + tile * pitch);
    }
  }

  Blocking blocking_;
  std::optional<QuantizedMatrix> weights_;
  /// How many threads may call `pack` or `multiply`.
  int workers_ = 1;

 private:
  void cut_for_shared_b(std::int64_t threads, std::int64_t widest);
  void cut_for_private_b(std::int64_t threads, std::int64_t widest);

  MatrixView bytes_of(const Call& call, const Block& block) const;
  /// Where a block lies in all of b, packed.
  std::int64_t offset_of(std::int64_t batch, const Block& block) const;
  void pack_all(const Call& call, Word* to) const;
  /// `whole` is all of b, packed, or null.
  void run_task(const Call& call, const Word* whole, std::int64_t task, int worker,
                Interpreter& epilogue) const;
  void add_epilogue_operands(const Call& call, const Tile& tile, PrefetchList& ahead) const;

  std::int64_t padded_n_;
  /// Of all of b, packed.
  std::int64_t whole_words_;
  bool shares_b_ = false;
  /// The columns in a task, and the row that each starts at, followed by m. No block of rows is
  /// taller than the first.
  std::int64_t width_ = 0;
  std::vector<std::int64_t> row_starts_;
  std::int64_t column_blocks_ = 0;
  std::int64_t tasks_ = 0;
  std::int64_t grain_ = 1;
  std::int64_t c_pitch_ = 0;
  Buffer<Word> b_;
  Buffer<float> c_;
};

}  // namespace tenslet::cpu
