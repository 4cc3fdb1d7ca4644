// Products with quantized weights. Few rows are multiplied by the blocks where they lie, each of
// which is read from memory once, and the threads divide the tiles. More rows go to a packed
// product, which unpacks the weights as it packs its panels.
//
// Activations in bfloat16 are rounded to int8 in groups, where the processor has the instructions.
// The other dtypes keep their precision.
#include <algorithm>
#include <cstring>
#include <utility>

#include "backends/cpu/kernels/decoding.hpp"
#include "backends/cpu/kernels/matmul.hpp"
#include "backends/cpu/simd/dot_routines.hpp"

namespace tenslet::cpu {
namespace {

/// With no more rows than this, unpacking into panels costs more than it saves. With AVX2 and
/// Q4_0, the blocks won by a tenth at 32 rows, and lost by as much at 64.
constexpr std::int64_t few_rows = 32;
/// The same in int8. With VNNI and Q4_0, each row costs the blocks a fourteenth of what the panels
/// take for 16.
constexpr std::int64_t few_int8_rows = 12;
/// The most rows for which AMX does not repay rounding the weights to bfloat16.
constexpr std::int64_t few_amx_rows = 16;
constexpr std::int64_t tile_rows = QuantizedMatrix::tile_rows;
/// The most tiles that one run of the epilogue takes.
constexpr std::int64_t max_tiles = 16;
constexpr std::int64_t c_pitch = padded_pitch(max_tiles * tile_rows);

/// How many 16-bit terms an activation needs, to be as exact as its dtype.
std::int64_t terms_for(DType dtype) { return dtype == float32 ? 2 : 1; }

class QuantizedSkinnyMatmul final : public MatmulKernel {
 public:
  QuantizedSkinnyMatmul(const Machine& machine, const ir::Expr& epilogue, Layout layout,
                        const QuantizedMatrix& weights, const FewRowRoutines& routines)
      : MatmulKernel(machine, "matmul_quantized_skinny", epilogue, std::move(layout)),
        weights_(weights),
        routines_(routines),
        padded_k_(weights.slices() * QuantizedMatrix::slice_columns),
        terms_(terms_for(layout_.operands[0].dtype)),
        prepared_bytes_(terms_ * weights.slices() * routines.prepared_bytes),
        tiles_(ceil_div(n_, tile_rows)),
        grain_(grain_for(tile_rows * k_ / 4)) {
    row_ = reserve(padded_k_, pool_.workers(m_, grain_for(k_)));
    a_ = reserve<std::byte>(m_ * prepared_bytes_);
    c_ = reserve(m_ * c_pitch, pool_.workers(tiles_, grain_));
  }

  void run(const Call& call) const override {
    prepare_rows(call);
    pool_.split(tiles_, grain_, [&](std::int64_t begin, std::int64_t end, int worker) {
      Interpreter epilogue = make_epilogue(call);
      float* c = c_.of(call, worker);
      for (std::int64_t first = begin; first < end; first += max_tiles) {
        const std::int64_t last = std::min(end, first + max_tiles);
        for (std::int64_t tile = first; tile < last; ++tile) {
          routines_.multiply({.rows = m_,
                              .terms = terms_,
                              .a = a_.of(call),
                              .b = weights_.tile(call.operands[1], tile),
                              .c = c + (tile - first) * tile_rows,
                              .c_pitch = c_pitch});
        }
        const std::int64_t column = first * tile_rows;
        const std::int64_t columns = std::min(n_, last * tile_rows) - column;
        finish(epilogue, product_tile({}, 0, column, m_, columns), c, c_pitch);
      }
    });
  }

 private:
  void prepare_rows(const Call& call) const {
    const MatrixView a = a_of(call, {});
    pool_.split(m_, grain_for(k_), [&](std::int64_t begin, std::int64_t end, int worker) {
      float* values = row_.of(call, worker);
      std::fill(values + k_, values + padded_k_, 0.0F);
      for (std::int64_t row = begin; row < end; ++row) {
        simd_.load(a.part(row, 0, 1, k_), values, padded_k_);
        routines_.prepare(values, weights_.slices(), terms_, a_.of(call) + row * prepared_bytes_);
      }
    });
  }

  QuantizedMatrix weights_;
  const FewRowRoutines& routines_;
  std::int64_t padded_k_;
  std::int64_t terms_;
  /// Of one row of a.
  std::int64_t prepared_bytes_;
  std::int64_t tiles_;
  std::int64_t grain_;
  Buffer<float> row_;
  Buffer<std::byte> a_;
  Buffer<float> c_;
};

/// Looks at q8_0 weights in each call, and takes the faster of two kernels if all the groups of
/// each row have one scale. That reads a seventeenth of them at most, and for other weights one
/// block.
class PerChannelSwitch final : public Kernel {
 public:
  PerChannelSwitch(const Machine& machine, const QuantizedMatrix& weights, const Shape& b,
                   std::unique_ptr<Kernel> per_channel, std::unique_ptr<Kernel> per_group)
      : Kernel(machine, per_channel->name.c_str()),
        weights_(weights),
        tiles_(ceil_div(b[1], tile_rows)),
        groups_(b[0] / ir::quantized::group_columns),
        per_channel_(std::move(per_channel)),
        per_group_(std::move(per_group)) {
    workspace_bytes = std::max(per_channel_->workspace_bytes, per_group_->workspace_bytes);
    if (per_group_->name != name) name += "_or_" + per_group_->name;
  }

  void run(const Call& call) const override {
    (has_channel_scales(call.operands[1]) ? per_channel_ : per_group_)->run(call);
  }

 private:
  bool has_channel_scales(const std::byte* data) const {
    constexpr ir::quantized::Layout layout = ir::quantized::layout_of(WeightFormat::q8_0);
    constexpr std::int64_t block_groups = 4;
    // A word has the scales of a pair of rows.
    using Scales = Word[tile_rows / 2][block_groups];
    for (std::int64_t tile = 0; tile < tiles_; ++tile) {
      const std::byte* from = weights_.tile(data, tile).data + layout.scales_at();
      Scales first;
      std::memcpy(first, from, sizeof(first));
      for (std::int64_t left = groups_; left > 0; left -= block_groups) {
        Scales scales;
        std::memcpy(scales, from, sizeof(scales));
        from += layout.block_bytes();
        Word differences = 0;
        for (std::int64_t group = 0; group < std::min(left, block_groups); ++group) {
          for (std::int64_t pair = 0; pair < tile_rows / 2; ++pair) {
            differences |= scales[pair][group] ^ first[pair][0];
          }
        }
        if (differences != 0) return false;
      }
    }
    return true;
  }

  QuantizedMatrix weights_;
  std::int64_t tiles_;
  std::int64_t groups_;
  std::unique_ptr<Kernel> per_channel_;
  std::unique_ptr<Kernel> per_group_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const ir::QuantizedMatmul& matmul,
                                    const ir::Problem& problem) {
  const QuantizedMatrix weights(machine.simd, matmul.format, problem.inputs[1]);
  const Shape& a = problem.inputs[0].shape;
  MatmulKernel::Layout layout{operands_of(problem), static_cast<int>(problem.inputs.size()), false};
  // Of b, only the shape is read from here.
  layout.operands[1] = {.shape = {a[1], problem.outputs[0].shape[1]}, .strides = {0, 0}};
  const DType dtype = problem.inputs[0].dtype;
  const ir::Expr& epilogue = matmul.epilogue;
  const auto skinny = [&](const FewRowRoutines& routines) {
    return std::make_unique<QuantizedSkinnyMatmul>(machine, epilogue, layout, weights, routines);
  };

  const Int8Routines* bytes = machine.simd.int8_dots;
  if (dtype != bfloat16 || bytes == nullptr) {
    if (a[0] * terms_for(dtype) <= few_rows) return skinny(weights.routines().few_rows);
    return make_float_matmul(machine, epilogue, layout, weights);
  }
  if (a[0] <= few_int8_rows) return skinny(bytes->few_rows[weights.format_number()]);
  const Bf16Routines* pairs = machine.simd.bf16_dots;
  std::unique_ptr<Kernel> per_group =
      pairs != nullptr && pairs->outruns_groups && a[0] > few_amx_rows
          ? make_float_matmul(machine, epilogue, layout, weights)
          : make_int8_matmul(machine, epilogue, layout, weights,
                             bytes->many_rows[weights.format_number()]);
  if (matmul.format != WeightFormat::q8_0) return per_group;
  return std::make_unique<PerChannelSwitch>(
      machine, weights, layout.operands[1].shape,
      make_int8_matmul(machine, epilogue, layout, weights, bytes->per_channel),
      std::move(per_group));
}

}  // namespace tenslet::cpu
