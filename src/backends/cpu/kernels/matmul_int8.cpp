// The packed product of quantized weights with activations in int8. If a task is as wide as the
// product, it quantizes each strip of a just before it multiplies it. Otherwise the threads first
// quantize all of a together, into slices whose strips are contiguous. The codes are the same
// either way.
#include <utility>

#include "backends/cpu/kernels/matmul_packed.hpp"

namespace tenslet::cpu {
namespace {

constexpr std::int64_t slice_columns = QuantizedMatrix::slice_columns;
constexpr std::int64_t max_depth = 1024;
/// With a scale for each channel, a slice is one group of activations.
constexpr std::int64_t max_channel_depth = 512;

class Int8Matmul final : public PackedMatmul {
 public:
  Int8Matmul(const Machine& machine, const ir::Expr& epilogue, const Layout& layout,
             const QuantizedMatrix& weights, const Int8Method& method)
      : PackedMatmul(machine, "matmul_int8", epilogue, layout, blocking_for(method, layout.depth()),
                     weights),
        method_(method),
        shares_a_(column_blocks() > 1),
        padded_m_(round_up(m_, method.kernel.row_unit)),
        grain_(grain_for(interleaved * k_)) {
    const std::int64_t depth = blocking_.depth;
    if (shares_a_) {
      row_ = reserve<std::uint16_t>(depth, pool_.workers(padded_m_ / interleaved, grain_));
      codes_ = reserve<std::int8_t>(padded_m_ * round_up(k_, slice_columns));
      groups_ = reserve<ActivationGroup>(ceil_div(k_, depth) * padded_m_ * groups_in(depth));
    } else {
      row_ = reserve<std::uint16_t>(depth, workers_);
      codes_ = reserve<std::int8_t>(method.kernel.rows * depth, workers_);
      groups_ = reserve<ActivationGroup>(method.kernel.rows * groups_in(depth), workers_);
    }
  }

  void run(const Call& call) const override {
    if (shares_a_) quantize_all(call);
    PackedMatmul::run(call);
  }

 private:
  static constexpr std::int64_t interleaved = ActivationGroup::interleaved_rows;

  /// One slice of a, from a multiple of `interleaved` rows on.
  struct Rows {
    /// Padded, and so their pitch too.
    std::int64_t depth;
    std::int8_t* codes;
    ActivationGroup* groups;
  };

  static Blocking blocking_for(const Int8Method& method, std::int64_t k) {
    const std::int64_t deepest =
        method.grouping == Grouping::channel ? max_channel_depth : max_depth;
    return {.kernel = method.kernel,
            .depth = even_step(k, deepest, slice_columns),
            .unit_words = int8_tile_words(slice_columns) / dot_tile_columns,
            .packing_rows = 2 * method.kernel.rows,
            .fetching_columns = method.kernel.rows};
  }

  std::int64_t groups_in(std::int64_t depth) const {
    return method_.grouping == Grouping::channel ? 1 : depth / ir::quantized::group_columns;
  }

  std::int64_t depth_from(std::int64_t first) const {
    return std::min(blocking_.depth, round_up(k_ - first, slice_columns));
  }

  Rows shared_rows(const Call& call, std::int64_t row, std::int64_t first) const {
    const std::int64_t depth = depth_from(first);
    const std::int64_t earlier_groups = first / blocking_.depth * groups_in(blocking_.depth);
    return {depth, codes_.of(call) + first * padded_m_ + row * depth,
            groups_.of(call) + earlier_groups * padded_m_ + row * groups_in(depth)};
  }

  void quantize_all(const Call& call) const {
    const MatrixView a = a_of(call, {});
    const std::int64_t runs = padded_m_ / interleaved;
    pool_.split(runs, grain_, [&](std::int64_t begin, std::int64_t end, int worker) {
      for (std::int64_t top = begin * interleaved; top < end * interleaved; top += interleaved) {
        for (std::int64_t first = 0; first < k_; first += blocking_.depth) {
          quantize_rows(a.part(0, first, m_, std::min(blocking_.depth, k_ - first)), top,
                        shared_rows(call, top, first), row_.of(call, worker));
        }
      }
    });
  }

  Rows quantize_strip(const Call& call, const Strip& strip, int worker) const {
    const Rows all{depth_from(strip.block.first), codes_.of(call, worker),
                   groups_.of(call, worker)};
    const std::int64_t rows = round_up(strip.a.rows, method_.kernel.row_unit);
    for (std::int64_t top = 0; top < rows; top += interleaved) {
      const Rows to{all.depth, all.codes + top * all.depth,
                    all.groups + top * groups_in(all.depth)};
      quantize_rows(strip.a, top, to, row_.of(call, worker));
    }
    return all;
  }

  /// Those of a slice that are interleaved, from `top` on. The spare rows and depth are zeros.
  void quantize_rows(const MatrixView& a, std::int64_t top, const Rows& to,
                     std::uint16_t* scratch) const {
    const std::int64_t rows = std::min(interleaved, a.rows - top);
    if (rows < interleaved || a.columns < to.depth) {
      std::fill_n(to.codes, interleaved * to.depth, 0);
      std::fill_n(to.groups, interleaved * groups_in(to.depth), ActivationGroup{});
    }
    for (std::int64_t row = 0; row < rows; ++row) {
      const auto* values = reinterpret_cast<const std::uint16_t*>(a.at(top + row, 0));
      if (a.column_stride != 1) {
        for (std::int64_t at = 0; at < a.columns; ++at) scratch[at] = values[at * a.column_stride];
        values = scratch;
      }
      method_.quantize(values, a.columns, method_.zero, to.codes + row * to.depth, to.groups + row);
    }
  }

  void pack(const Call& call, const Block& block, Word* to, int) const override {
    for_each_tile(call, block, to, method_.pack);
  }

  void add_rows(const Call& call, const MatrixView& a, std::int64_t top, std::int64_t first,
                PrefetchList& ahead) const override {
    if (!shares_a_) return ahead.add(a);
    const Rows rows = shared_rows(call, top, first);
    const auto add = [&](void* data, std::int64_t pitch) {
      ahead.add({static_cast<std::byte*>(data), uint8, a.rows, pitch, pitch, 1});
    };
    add(rows.codes, rows.depth);
    add(rows.groups, groups_in(rows.depth) * std::int64_t{sizeof(ActivationGroup)});
  }

  void multiply(const Call& call, const Strip& strip, int worker) const override {
    const Rows rows = shares_a_ ? shared_rows(call, strip.top, strip.block.first)
                                : quantize_strip(call, strip, worker);
    method_.multiply({{.rows = strip.a.rows,
                       .columns = strip.block.columns,
                       .depth = rows.depth,
                       .a = rows.codes,
                       .a_pitch = rows.depth,
                       .b = strip.b,
                       .b_pitch = int8_tile_words(rows.depth),
                       .c = strip.c,
                       .c_pitch = strip.c_pitch,
                       .accumulate = strip.block.first > 0,
                       .ahead = strip.ahead},
                      rows.groups});
  }

  const Int8Method& method_;
  bool shares_a_;
  std::int64_t padded_m_;
  std::int64_t grain_;
  Buffer<std::uint16_t> row_;
  Buffer<std::int8_t> codes_;
  Buffer<ActivationGroup> groups_;
};

}  // namespace

std::unique_ptr<Kernel> make_int8_matmul(const Machine& machine, const ir::Expr& epilogue,
                                         const MatmulKernel::Layout& layout,
                                         const QuantizedMatrix& weights, const Int8Method& method) {
  return std::make_unique<Int8Matmul>(machine, epilogue, layout, weights, method);
}

}  // namespace tenslet::cpu
