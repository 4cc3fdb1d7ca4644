// Products with quantized weights. Few rows are multiplied by the blocks where they lie, each of
// which is read from memory once, and the threads divide the tiles. More rows go to the packed
// product, which unpacks the weights as it packs its panels.
#include <algorithm>
#include <utility>

#include "backends/cpu/kernels/decoding.hpp"
#include "backends/cpu/kernels/matmul.hpp"

namespace tenslet::cpu {
namespace {

/// With no more rows than this, unpacking into panels costs more than it saves. With AVX2 and
/// Q4_0, the blocks won by a tenth at 32 rows, and lost by as much at 64.
constexpr std::int64_t few_rows = 32;
constexpr std::int64_t tile_rows = QuantizedMatrix::tile_rows;
/// The most tiles that one run of the epilogue takes.
constexpr std::int64_t max_tiles = 16;
constexpr std::int64_t c_pitch = padded_pitch(max_tiles * tile_rows);

/// How many 16-bit terms an activation needs, to be as exact as its dtype.
std::int64_t terms_for(DType dtype) { return dtype == float32 ? 2 : 1; }

class QuantizedSkinnyMatmul final : public MatmulKernel {
 public:
  QuantizedSkinnyMatmul(const Machine& machine, const ir::Expr& epilogue, Layout layout,
                        const QuantizedMatrix& weights)
      : MatmulKernel(machine, "matmul_quantized_skinny", epilogue, std::move(layout)),
        weights_(weights),
        padded_k_(weights.slices() * QuantizedMatrix::slice_columns),
        terms_(terms_for(layout_.operands[0].dtype)),
        prepared_bytes_(terms_ * weights.slices() * weights.routines().prepared_bytes),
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
          weights_.routines().multiply({.rows = m_,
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
        weights_.routines().prepare(values, weights_.slices(), terms_,
                                    a_.of(call) + row * prepared_bytes_);
      }
    });
  }

  QuantizedMatrix weights_;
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

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const ir::QuantizedMatmul& matmul,
                                    const ir::Problem& problem) {
  const QuantizedMatrix weights(machine.simd, matmul.format, problem.inputs[1]);
  const Shape& a = problem.inputs[0].shape;
  MatmulKernel::Layout layout{operands_of(problem), static_cast<int>(problem.inputs.size()), false};
  // Of b, only the shape is read from here.
  layout.operands[1] = {.shape = {a[1], problem.outputs[0].shape[1]}, .strides = {0, 0}};
  if (a[0] * terms_for(problem.inputs[0].dtype) > few_rows) {
    return make_packed_matmul(machine, matmul.epilogue, std::move(layout), weights);
  }
  return std::make_unique<QuantizedSkinnyMatmul>(machine, matmul.epilogue, std::move(layout),
                                                 weights);
}

}  // namespace tenslet::cpu
