// A convolution as the product of the patches with the weights, as in matmul_packed.cpp.
//
// The weights are packed first, and kept so while they do not change. Each task then takes a block
// of pixels and filters through the whole depth, a slice at a time, and within that a band of
// pixels at a time. After the last slice, the epilogue runs on each band while that is still in the
// L1 cache.
#include "backends/cpu/kernels/convolution.hpp"
#include "backends/cpu/prefetch_list.hpp"
#include "backends/cpu/simd/dot_routines.hpp"
#include "runtime/derived.hpp"

namespace tenslet::cpu {
namespace {

/// The deepest slice. It fixes the order of the sums, so it must not depend on the machine.
constexpr std::int64_t max_depth = 384;
constexpr std::int64_t band_pixels = 32;
constexpr std::int64_t max_block_pixels = 192;
constexpr std::int64_t max_block_filters = 192;
/// The least work that is worth another thread, in multiplications.
constexpr std::int64_t min_task_work = std::int64_t{1} << 18;

class PackedConvolution : public ConvolutionKernel {
 public:
  void run(const Call& call) const final {
    const std::shared_ptr<const std::byte> kept = runtime::derived_from(
        call.operands[1], {"convolution", weights(), {depth_, width_, filter_words_}},
        packed_.bytes_each,
        [&](std::byte* to) { pack_weights(call, reinterpret_cast<Word*>(to)); });
    if (!kept) pack_weights(call, packed_.of(call));
    const Word* packed = kept ? reinterpret_cast<const Word*>(kept.get()) : packed_.of(call);
    run_tasks(call, [&](std::int64_t task, int worker, Interpreter& epilogue) {
      run_task(call, packed, task, worker, epilogue);
    });
  }

 protected:
  /// Some filters of one group, over a slice of the depth.
  struct Block {
    std::int64_t group;
    std::int64_t first;
    std::int64_t depth;
    std::int64_t filter;
    std::int64_t filters;
  };

  /// The product of some pixels with a block, whose sums are `sums_pitch_` apart.
  struct Band {
    std::int64_t top;
    std::int64_t pixels;
    const Word* weights;
    float* sums;
    PrefetchList ahead{};
  };

  using ConvolutionKernel::ConvolutionKernel;

  /// A slice is whole `depth_unit`s, and a packed word holds `per_word` of its weights.
  void plan(const Microkernel& kernel, std::int64_t depth_unit, std::int64_t per_word) {
    kernel_ = kernel;
    depth_ = even_step(k_, max_depth, depth_unit);
    slices_ = ceil_div(k_, depth_);
    filter_words_ = depth_ / per_word;
    band_ = round_up(band_pixels, kernel.rows);
    // With few pixels, the filters are divided first, so that each thread reads few weights.
    const std::int64_t across =
        ceil_div(std::int64_t{2} * pool_.size(), groups_ * ceil_div(pixels_, max_block_pixels));
    const std::int64_t widest = std::min(max_block_filters, ceil_div(filters_, across));
    width_ = even_step(filters_, widest, kernel.columns);
    // The epilogue reads dense sums where they lie.
    sums_pitch_ = round_up(std::min(width_, filters_), max_lanes);
    filter_blocks_ = ceil_div(filters_, width_);
    // Several tasks for each thread even out their speeds.
    const std::int64_t wanted = ceil_div(std::int64_t{4} * pool_.size(), groups_ * filter_blocks_);
    height_ = even_step(pixels_, std::min(ceil_div(pixels_, wanted), max_block_pixels), band_);
    pixel_blocks_ = ceil_div(pixels_, height_);
    tasks_ = groups_ * filter_blocks_ * pixel_blocks_;
    grain_ = ceil_div(min_task_work, height_ * width_ * k_);
    workers_ = pool_.workers(tasks_, grain_);
    packed_ = reserve<Word>(packed_blocks() * width_ * filter_words_);
    sums_ = reserve((slices_ > 1 ? height_ : band_) * sums_pitch_, workers_);
  }

  virtual void pack(const Call& call, const Block& block, Word* to, int worker) const = 0;
  virtual void multiply(const Call& call, const Block& block, Band& band, int worker) const = 0;

  std::int64_t packed_blocks() const { return groups_ * filter_blocks_ * slices_; }

  /// Copies the patches of some pixels, over a block's slice, into rows.
  template <class Element>
  void gather(const Call& call, const Block& block, std::int64_t top, std::int64_t pixels,
              Element* to, std::int64_t pitch) const {
    for_each_run(result(), block.group, top, pixels, [&](const PixelRun& run, std::int64_t at) {
      patches_.gather(call.operands[0], run, block.first, block.depth, to + at * pitch, pitch);
    });
  }

  /// Calls `visit(part, depth before it)` on a block's weights [depth, filters], a tap at a time.
  template <class Visit>
  void for_each_part(const Call& call, const Block& block, const Visit& visit) const {
    for_each_tap(weights(), call.operands[1], block.group, block.first, block.depth,
                 [&](const MatrixView& tap, std::int64_t row) {
                   visit(tap.part(0, block.filter, tap.rows, block.filters), row);
                 });
  }

  std::int64_t k_ = patches_.columns();
  std::int64_t depth_ = 0;
  /// The pixels in a band, and the filters in a task.
  std::int64_t band_ = 0;
  std::int64_t width_ = 0;
  std::int64_t sums_pitch_ = 0;
  int workers_ = 0;

 private:
  /// Blocks are numbered, and packed, as [group, block of filters, slice].
  Block block_at(std::int64_t number) const {
    const std::int64_t first = number % slices_ * depth_;
    const std::int64_t filter = number / slices_ % filter_blocks_ * width_;
    return {number / slices_ / filter_blocks_, first, std::min(depth_, k_ - first), filter,
            std::min(width_, filters_ - filter)};
  }

  void pack_weights(const Call& call, Word* to) const {
    const std::int64_t words = width_ * filter_words_;
    pool_.split(packed_blocks(), grain_for(words),
                [&](std::int64_t at, std::int64_t end, int worker) {
                  for (; at < end; ++at) pack(call, block_at(at), to + at * words, worker);
                });
  }

  /// A thread's consecutive tasks share the weights or the pixels, whichever are more.
  void run_task(const Call& call, const Word* packed, std::int64_t task, int worker,
                Interpreter& epilogue) const {
    const MicrokernelScope scope(kernel_);
    const std::int64_t columns = groups_ * filter_blocks_;
    const bool shares_weights = filters_ * patches_.taps() > pixels_;
    const std::int64_t first_block =
        (shares_weights ? task / pixel_blocks_ : task % columns) * slices_;
    const std::int64_t top = (shares_weights ? task % pixel_blocks_ : task / columns) * height_;
    const std::int64_t height = std::min(height_, pixels_ - top);
    for (std::int64_t slice = 0; slice < slices_; ++slice) {
      const Block block = block_at(first_block + slice);
      const bool is_last = slice + 1 == slices_;
      for (std::int64_t row = 0; row < height; row += band_) {
        Band band{.top = top + row,
                  .pixels = std::min(band_, height - row),
                  .weights = packed + (first_block + slice) * width_ * filter_words_,
                  .sums = sums_.of(call, worker) + (slices_ > 1 ? row * sums_pitch_ : 0)};
        if (is_last) {
          add_epilogue_operands(call, block, band);
        } else {
          band.ahead.add(packed_view(band.weights + width_ * filter_words_), row / band_,
                         ceil_div(height, band_));
        }
        multiply(call, block, band, worker);
        if (!is_last) continue;
        for_each_run(result(), block.group, band.top, band.pixels,
                     [&](const PixelRun& run, std::int64_t at) {
                       finish(epilogue, run, block.filter, block.filters,
                              band.sums + at * sums_pitch_, sums_pitch_);
                     });
      }
    }
  }

  MatrixView packed_view(const Word* block) const {
    auto* bytes = reinterpret_cast<std::byte*>(const_cast<Word*>(block));
    return {bytes, float32, filter_words_, width_, width_, 1};
  }

  void add_epilogue_operands(const Call& call, const Block& block, Band& band) const {
    for_each_run(result(), block.group, band.top, band.pixels, [&](const PixelRun& run, auto) {
      const Tile tile = run.tile(block.filter, block.filters);
      for (std::size_t number = 2; number < problem_.operands.size(); ++number) {
        const MatrixView matrix = tile.of(problem_.operands[number], call.operands[number]);
        // What is broadcast stays in the cache.
        if (matrix.row_stride != 0 && matrix.column_stride != 0) band.ahead.add(matrix);
      }
    });
  }

  std::int64_t groups_ = result().shape[0];
  std::int64_t pixels_ = pixel_count(result());
  std::int64_t filters_ = result().shape[4];
  Microkernel kernel_{};
  std::int64_t slices_ = 0;
  /// What one filter takes of a packed block.
  std::int64_t filter_words_ = 0;
  std::int64_t filter_blocks_ = 0;
  std::int64_t pixel_blocks_ = 0;
  /// The pixels in a task.
  std::int64_t height_ = 0;
  Buffer<Word> packed_;
  Buffer<float> sums_;
};

/// Where a band lies within one row of the image and sees no padding, its patches are read in
/// place, a tap at a time. Otherwise they are gathered, which gives the same sums.
class FloatConvolution final : public PackedConvolution {
 public:
  FloatConvolution(const Machine& machine, const ir::Expr& epilogue, Convolution problem)
      : PackedConvolution(machine, "convolution", epilogue, std::move(problem)) {
    const std::int64_t channels = patches_.channels();
    if (patches_.has_float_taps() && channels >= max_lanes && channels <= max_depth) {
      tap_offsets_ = patches_.tap_offsets();
    }
    const std::int64_t unit = !tap_offsets_.empty() ? channels : k_ > max_depth ? max_lanes : 1;
    plan({simd_.tile_rows, simd_.tile_columns, 1, 1}, unit, 1);
    strip_ = reserve(simd_.tile_rows * padded_pitch(depth_), workers_);
  }

 private:
  void pack(const Call& call, const Block& block, Word* to, int) const override {
    for_each_part(call, block, [&](const MatrixView& part, std::int64_t row) {
      pack_rows(simd_, part, row, block.depth, reinterpret_cast<float*>(to));
    });
  }

  void multiply(const Call& call, const Block& block, Band& band, int worker) const override {
    Product product{.rows = band.pixels,
                    .columns = block.filters,
                    .depth = block.depth,
                    .a = strip_.of(call, worker),
                    .a_row_stride = padded_pitch(depth_),
                    .a_depth_stride = 1,
                    .b = reinterpret_cast<const float*>(band.weights),
                    .c = band.sums,
                    .c_pitch = sums_pitch_,
                    .accumulate = block.first > 0,
                    .ahead = band.ahead.regions()};
    if (const std::optional<MatrixView> tap = in_place(call, block.group, band.top, band.pixels)) {
      const std::int64_t channels = tap->columns;
      product.a = reinterpret_cast<const float*>(tap->data);
      product.a_row_stride = tap->row_stride;
      product.a_segments =
          std::span(tap_offsets_).subspan(block.first / channels, block.depth / channels);
      return simd_.multiply(product);
    }
    for (std::int64_t row = 0; row < band.pixels; row += simd_.tile_rows) {
      product.rows = std::min(simd_.tile_rows, band.pixels - row);
      product.c = band.sums + row * sums_pitch_;
      gather(call, block, band.top + row, product.rows, strip_.of(call, worker),
             product.a_row_stride);
      simd_.multiply(product);
    }
  }

  std::optional<MatrixView> in_place(const Call& call, std::int64_t group, std::int64_t top,
                                     std::int64_t pixels) const {
    std::optional<MatrixView> tap;
    if (tap_offsets_.empty()) return tap;
    for_each_run(result(), group, top, pixels, [&](const PixelRun& run, auto) {
      if (run.length == pixels) tap = patches_.first_tap(call.operands[0], run);
    });
    return tap;
  }

  /// Empty if patches are always gathered. Otherwise a slice is whole taps.
  std::vector<std::int64_t> tap_offsets_;
  Buffer<float> strip_;
};

class Bf16Convolution final : public PackedConvolution {
 public:
  Bf16Convolution(const Machine& machine, const ir::Expr& epilogue, Convolution problem)
      : PackedConvolution(machine, "convolution_bf16", epilogue, std::move(problem)),
        dots_(*simd_.bf16_dots) {
    plan(dots_.kernel, dots_.kernel.depth_unit, 2);
    pitch_ = 2 * padded_pitch(depth_ / 2);
    const int packers = pool_.workers(packed_blocks());
    rows_ = reserve<std::uint16_t>(std::max(band_, width_) * pitch_, std::max(workers_, packers));
  }

 private:
  std::int64_t padded_depth(const Block& block) const {
    return round_up(block.depth, dots_.kernel.depth_unit);
  }

  /// A word may hold weights of two taps, so each filter's are first put in a row.
  void pack(const Call& call, const Block& block, Word* to, int worker) const override {
    std::uint16_t* const rows = rows_.of(call, worker);
    for_each_part(call, block, [&](const MatrixView& part, std::int64_t at) {
      dots_.pack_rows(part.transposed(), part.rows, rows + at, pitch_);
    });
    dots_.pack_columns(
        {reinterpret_cast<std::byte*>(rows), bfloat16, block.depth, block.filters, 1, pitch_},
        padded_depth(block), to);
  }

  void multiply(const Call& call, const Block& block, Band& band, int worker) const override {
    std::uint16_t* const rows = rows_.of(call, worker);
    const std::int64_t depth = padded_depth(block);
    gather(call, block, band.top, band.pixels, rows, pitch_);
    for (std::int64_t row = 0; row < band.pixels && depth > block.depth; ++row) {
      std::fill_n(rows + row * pitch_ + block.depth, depth - block.depth, 0);
    }
    dots_.multiply({.rows = band.pixels,
                    .columns = block.filters,
                    .depth = depth,
                    .a = rows,
                    .a_pitch = pitch_,
                    .b = band.weights,
                    .b_pitch = depth / 2 * dot_tile_columns,
                    .c = band.sums,
                    .c_pitch = sums_pitch_,
                    .accumulate = block.first > 0,
                    .ahead = band.ahead.regions()});
  }

  const Bf16Routines& dots_;
  std::int64_t pitch_ = 0;
  /// A band's patches, or a block's filters.
  Buffer<std::uint16_t> rows_;
};

}  // namespace

std::unique_ptr<Kernel> make_packed_convolution(const Machine& machine, const ir::Expr& epilogue,
                                                Convolution problem) {
  const std::vector<ir::Operand>& operands = problem.operands;
  if (machine.simd.bf16_dots != nullptr && operands[0].dtype == bfloat16 &&
      operands[1].dtype == bfloat16) {
    return std::make_unique<Bf16Convolution>(machine, epilogue, std::move(problem));
  }
  return std::make_unique<FloatConvolution>(machine, epilogue, std::move(problem));
}

}  // namespace tenslet::cpu
