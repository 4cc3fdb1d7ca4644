// Products with few rows, where b is read once and its bandwidth is all that matters. Each column
// of b is read in order, where it lies if it is f32, and is never transposed.
#include "backends/cpu/kernels/matmul.hpp"

namespace tenslet::cpu {
namespace {

constexpr std::int64_t task_columns = 32;
constexpr std::int64_t max_depth = 4096;
/// How many columns are converted at once, when b is not f32.
constexpr std::int64_t converted_columns = 4;

class DotsMatmul final : public MatmulKernel {
 public:
  DotsMatmul(const Machine& machine, const ir::Expr& epilogue, Layout layout)
      : MatmulKernel(machine, "matmul_dots", epilogue, std::move(layout)),
        depth_(std::min(k_, max_depth)),
        pitch_(round_up(depth_, max_lanes) + max_lanes),
        column_blocks_(ceil_div(n_, task_columns)),
        tasks_(batches_.count() * column_blocks_),
        grain_(grain_for(std::min(n_, task_columns) * k_)) {
    const int workers = pool_.workers(tasks_, grain_);
    a_ = reserve(m_ * pitch_, workers);
    b_ = reserve(converted_columns * pitch_, workers);
    c_ = reserve(m_ * task_columns, workers);
  }

  void run(const Call& call) const override {
    pool_.split(tasks_, grain_, [&](std::int64_t begin, std::int64_t end, int worker) {
      Interpreter epilogue = make_epilogue(call);
      float* c = c_.of(call, worker);
      const std::byte* loaded = nullptr;
      for (std::int64_t task = begin; task < end; ++task) {
        const Tile batch = batches_[task / column_blocks_];
        const std::int64_t column = task % column_blocks_ * task_columns;
        const std::int64_t columns = std::min(task_columns, n_ - column);
        for (std::int64_t first = 0; first < k_; first += depth_) {
          const std::int64_t depth = std::min(depth_, k_ - first);
          const Plane a = a_of(call, batch).part(0, first, m_, depth);
          if (a.data != loaded || k_ > depth_) simd_.load(a, a_.of(call, worker), pitch_);
          loaded = a.data;
          const Plane b = b_of(call, batch).part(first, column, depth, columns).transposed();
          multiply(b, b_.of(call, worker),
                   {.rows = m_,
                    .columns = columns,
                    .depth = depth,
                    .a = a_.of(call, worker),
                    .a_pitch = pitch_,
                    .b = reinterpret_cast<const float*>(b.data),
                    .b_pitch = b.row_stride,
                    .c = c,
                    .c_pitch = task_columns,
                    .accumulate = first > 0});
        }
        finish(epilogue, product_tile(batch, 0, column, m_, columns), c, task_columns);
      }
    });
  }

 private:
  /// Runs the product, converting b, which has a row for each column, on the way if need be.
  void multiply(const Plane& b, float* buffer, DotProducts product) const {
    if (b.dtype == float32 && b.column_stride == 1) return simd_.multiply_dots(product);
    product.b = buffer;
    product.b_pitch = pitch_;
    for (std::int64_t row = 0; row < b.rows; row += converted_columns) {
      product.columns = std::min(converted_columns, b.rows - row);
      simd_.load(b.part(row, 0, product.columns, b.columns), buffer, pitch_);
      simd_.multiply_dots(product);
      product.c += product.columns;
    }
  }

  std::int64_t depth_;
  std::int64_t pitch_;
  std::int64_t column_blocks_;
  std::int64_t tasks_;
  std::int64_t grain_;
  Buffer<float> a_;
  Buffer<float> b_;
  Buffer<float> c_;
};

}  // namespace

std::unique_ptr<Kernel> make_dots_matmul(const Machine& machine, const ir::Expr& epilogue,
                                         MatmulKernel::Layout layout) {
  return std::make_unique<DotsMatmul>(machine, epilogue, std::move(layout));
}

}  // namespace tenslet::cpu
