// GEMV, and products with few rows, where the bandwidth of b is all that matters. It is read once,
// where it lies, and the threads divide its columns.
#include "backends/cpu/kernels/matmul.hpp"

namespace tenslet::cpu {
namespace {

/// Slices of the depth are summed apart, so that a long sum does not stall.
constexpr std::int64_t max_depth = 4096;
/// The columns in a task. Contiguous rows are read in runs long enough for the hardware's
/// prefetcher, if that leaves every thread some.
constexpr std::int64_t min_width = 32;
constexpr std::int64_t max_width = 1024;

class SkinnyMatmul final : public MatmulKernel {
 public:
  SkinnyMatmul(const Machine& machine, const ir::Expr& epilogue, Layout layout)
      : MatmulKernel(machine, "matmul_skinny", epilogue, std::move(layout)),
        depth_(std::min(k_, max_depth)),
        a_pitch_(padded_pitch(depth_)) {
    const std::int64_t share = ceil_div(n_, ceil_div(pool_.size(), batches_.count()));
    const std::int64_t wanted = layout_.operands[1].strides[-2] == 1 ? max_width / k_ : share;
    width_ =
        even_step(n_, std::clamp(round_up(wanted, max_lanes), min_width, max_width), max_lanes);
    c_pitch_ = padded_pitch(width_);
    column_blocks_ = ceil_div(n_, width_);
    tasks_ = batches_.count() * column_blocks_;
    grain_ = grain_for(width_ * k_);

    const int workers = pool_.workers(tasks_, grain_);
    a_ = reserve(m_ * a_pitch_, workers);
    c_ = reserve(m_ * c_pitch_, workers);
    slice_ = reserve(k_ > depth_ ? m_ * c_pitch_ : 0, workers);
  }

  void run(const Call& call) const override {
    pool_.split(tasks_, grain_, [&](std::int64_t begin, std::int64_t end, int worker) {
      Interpreter epilogue = make_epilogue(call);
      float* a = a_.of(call, worker);
      float* c = c_.of(call, worker);
      for (std::int64_t task = begin; task < end; ++task) {
        const Tile batch = batches_[task / column_blocks_];
        const std::int64_t column = task % column_blocks_ * width_;
        const std::int64_t columns = std::min(width_, n_ - column);
        const bool has_a = task > begin && column > 0 && k_ == depth_;
        for (std::int64_t first = 0; first < k_; first += depth_) {
          const std::int64_t depth = std::min(depth_, k_ - first);
          if (!has_a) simd_.load(a_of(call, batch).part(0, first, m_, depth), a, a_pitch_);
          const MatrixView b = b_of(call, batch).part(first, column, depth, columns);
          float* sums = first == 0 ? c : slice_.of(call, worker);
          simd_.multiply_skinny({m_, a, a_pitch_, b, sums, c_pitch_});
          for (std::int64_t at = 0; first > 0 && at < m_ * c_pitch_; at += c_pitch_) {
            simd_.add(c + at, sums + at, columns, c + at);
          }
        }
        finish(epilogue, product_tile(batch, 0, column, m_, columns), c, c_pitch_);
      }
    });
  }

 private:
  std::int64_t depth_;
  std::int64_t a_pitch_;
  std::int64_t width_ = 0;
  std::int64_t c_pitch_ = 0;
  std::int64_t column_blocks_ = 0;
  std::int64_t tasks_ = 0;
  std::int64_t grain_ = 1;
  Buffer<float> a_;
  Buffer<float> c_;
  Buffer<float> slice_;
};

}  // namespace

std::unique_ptr<Kernel> make_skinny_matmul(const Machine& machine, const ir::Expr& epilogue,
                                           MatmulKernel::Layout layout) {
  return std::make_unique<SkinnyMatmul>(machine, epilogue, std::move(layout));
}

}  // namespace tenslet::cpu
