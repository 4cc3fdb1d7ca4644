// The gradient of a convolution's weights: the transposed patches times the result's gradient.
//
// The product is small and very deep, so a task takes one block of it through one part of the
// pixels, and a second pass adds up the parts. How many there are depends on the problem alone.
#include "backends/cpu/kernels/patches.hpp"
#include "backends/cpu/kernels/windows.hpp"
#include "ir/convolution.hpp"

namespace tenslet::cpu {
namespace {

constexpr std::int64_t slice_pixels = 128;
constexpr std::int64_t max_block_rows = 144;
constexpr std::int64_t max_block_filters = 192;
constexpr std::int64_t wanted_tasks = 128;
/// A shorter part does not repay adding it up.
constexpr std::int64_t min_part_pixels = 4 * slice_pixels;

class WeightGradient final : public Kernel {
 public:
  WeightGradient(const Machine& machine, const ir::Filtering& filtering, const ir::Problem& problem)
      : Kernel(machine, "convolution_weight_gradient"),
        gradient_(ir::grouped_image(problem.inputs[0], filtering.groups)),
        weights_(ir::grouped_weights(problem.outputs[0], filtering.groups)),
        patches_(simd_, ir::grouped_image(problem.inputs[1], filtering.groups), filtering.window,
                 {weights_.shape[1], weights_.shape[2]}),
        groups_(filtering.groups),
        rows_(patches_.columns()),
        filters_(weights_.shape[3]),
        pitch_(round_up(filters_, max_lanes)),
        height_(even_step(rows_, max_block_rows, simd_.tile_rows)),
        width_(even_step(filters_, max_block_filters, simd_.tile_columns)),
        row_blocks_(ceil_div(rows_, height_)),
        filter_blocks_(ceil_div(filters_, width_)) {
    const std::int64_t pixels = pixel_count(gradient_);
    const std::int64_t blocks =
        groups_ * ceil_div(rows_, max_block_rows) * ceil_div(filters_, max_block_filters);
    const std::int64_t share = ceil_div(pixels, ceil_div(wanted_tasks, blocks));
    part_pixels_ = round_up(std::max(share, min_part_pixels), slice_pixels);
    parts_ = ceil_div(pixels, part_pixels_);
    tasks_ = parts_ * groups_ * row_blocks_ * filter_blocks_;

    sums_ = reserve(parts_ * groups_ * rows_ * pitch_);
    patch_block_ = reserve(slice_pixels * padded_pitch(height_), pool_.workers(tasks_));
    panels_ = reserve(slice_pixels * width_, pool_.workers(tasks_));
  }

  void run(const Call& call) const override {
    pool_.for_each(tasks_, [&](std::int64_t task, int worker) { run_task(call, task, worker); });
    pool_.split(groups_ * row_blocks_, grain_for(parts_ * height_ * pitch_),
                [&](std::int64_t begin, std::int64_t end, int) {
                  for (std::int64_t block = begin; block < end; ++block) finish(call, block);
                });
  }

 private:
  /// The sums are [part, group, row, filter].
  float* sums_at(const Call& call, std::int64_t part, std::int64_t group, std::int64_t row) const {
    return sums_.of(call) + ((part * groups_ + group) * rows_ + row) * pitch_;
  }

  void run_task(const Call& call, std::int64_t task, int worker) const {
    const std::int64_t filter = task % filter_blocks_ * width_;
    const std::int64_t row = task / filter_blocks_ % row_blocks_ * height_;
    const std::int64_t group = task / filter_blocks_ / row_blocks_ % groups_;
    const std::int64_t part = task / filter_blocks_ / row_blocks_ / groups_;
    const std::int64_t filters = std::min(width_, filters_ - filter);
    const std::int64_t rows = std::min(height_, rows_ - row);
    const std::int64_t begin = part * part_pixels_;
    const std::int64_t end = std::min(begin + part_pixels_, pixel_count(gradient_));
    const std::int64_t patch_pitch = padded_pitch(height_);
    float* const patches = patch_block_.of(call, worker);
    float* const panels = panels_.of(call, worker);

    for (std::int64_t first = begin; first < end; first += slice_pixels) {
      const std::int64_t depth = std::min(slice_pixels, end - first);
      for_each_run(gradient_, group, first, depth, [&](const PixelRun& run, std::int64_t at) {
        patches_.gather(call.operands[1], run, row, rows, patches + at * patch_pitch, patch_pitch);
        pack_rows(simd_, run.tile(filter, filters).of(gradient_, call.operands[0]), at, depth,
                  panels);
      });
      simd_.multiply({.rows = rows,
                      .columns = filters,
                      .depth = depth,
                      .a = patches,
                      .a_row_stride = 1,
                      .a_depth_stride = patch_pitch,
                      .b = panels,
                      .c = sums_at(call, part, group, row) + filter,
                      .c_pitch = pitch_,
                      .accumulate = first > begin});
    }
  }

  void finish(const Call& call, std::int64_t block) const {
    const std::int64_t group = block / row_blocks_;
    const std::int64_t row = block % row_blocks_ * height_;
    const std::int64_t rows = std::min(height_, rows_ - row);
    float* const totals = sums_at(call, 0, group, row);
    for (std::int64_t part = 1; part < parts_; ++part) {
      simd_.add(totals, sums_at(call, part, group, row), rows * pitch_, totals);
    }
    for_each_tap(weights_, call.operands[2], group, row, rows,
                 [&](const MatrixView& tap, std::int64_t at) {
                   simd_.store(totals + at * pitch_, pitch_, tap);
                 });
  }

  ir::Operand gradient_;
  ir::Operand weights_;
  Patches patches_;
  std::int64_t groups_;
  /// The product has a row for each tap and channel, and a column for each filter.
  std::int64_t rows_;
  std::int64_t filters_;
  std::int64_t pitch_;
  /// The rows and the filters in a task.
  std::int64_t height_;
  std::int64_t width_;
  std::int64_t row_blocks_;
  std::int64_t filter_blocks_;
  std::int64_t part_pixels_ = 0;
  std::int64_t parts_ = 0;
  std::int64_t tasks_ = 0;
  Buffer<float> sums_;
  Buffer<float> patch_block_;
  Buffer<float> panels_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const ir::ConvWeightGradient& gradient,
                                    const ir::Problem& problem) {
  return std::make_unique<WeightGradient>(machine, gradient.filtering, problem);
}

}  // namespace tenslet::cpu
