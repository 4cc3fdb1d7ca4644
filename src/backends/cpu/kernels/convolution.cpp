// A convolution, and its input gradient, which is several.
//
// It is the product of the patches with the weights, as in matmul_packed.cpp: the threads first
// pack the weights together, and then each task takes a block of pixels and filters through the
// whole depth, gathering one strip of patches at a time. A depthwise convolution has no product to
// speak of, and multiplies tap by tap, with vectors along the channels.
#include <bit>
#include <utility>
#include <vector>

#include "backends/cpu/kernels/patches.hpp"
#include "backends/cpu/kernels/windows.hpp"
#include "backends/cpu/program.hpp"
#include "ir/convolution.hpp"

namespace tenslet::cpu {
namespace {

/// The deepest slice. It fixes the order of the sums, so it must not depend on the machine.
constexpr std::int64_t max_depth = 384;
constexpr std::int64_t max_block_pixels = 192;
constexpr std::int64_t max_block_filters = 192;
/// The least work that is worth another thread, in multiplications.
constexpr std::int64_t min_task_work = std::int64_t{1} << 18;
/// A depthwise task's patches and sums both stay in the L1 cache.
constexpr std::int64_t depthwise_block = 2048;
constexpr std::int64_t max_depthwise_channels = 64;

struct Convolution {
  /// Grouped: the image, the weights, the epilogue's inputs and the outputs.
  std::vector<ir::Operand> operands;
  int first_output;
  ir::Window window;
};

class ConvolutionKernel : public Kernel {
 protected:
  ConvolutionKernel(const Machine& machine, const char* kernel_name, const ir::Expr& epilogue,
                    Convolution problem)
      : Kernel(machine, kernel_name),
        problem_(std::move(problem)),
        epilogue_(epilogue, simd_),
        patches_(simd_, problem_.operands[0], problem_.window,
                 {weights().shape[1], weights().shape[2]}) {}

  const ir::Operand& weights() const { return problem_.operands[1]; }
  const ir::Operand& result() const { return problem_.operands.back(); }

  /// Calls `body(task, worker, epilogue)` for each task.
  template <class Body>
  void run_tasks(const Call& call, const Body& body) const {
    pool_.split(tasks_, grain_, [&](std::int64_t begin, std::int64_t end, int worker) {
      // Its input 0 is the sum, so its input 1 is operand 2.
      Interpreter epilogue(epilogue_, {problem_.operands, call.operands, 1, problem_.first_output},
                           call.scalars);
      for (std::int64_t task = begin; task < end; ++task) body(task, worker, epilogue);
    });
  }

  /// Runs the epilogue on `count` filters from `first`, whose sums are `pitch` apart by pixel.
  void finish(Interpreter& epilogue, const PixelRun& run, std::int64_t first, std::int64_t count,
              float* sums, std::int64_t pitch) const {
    const MatrixView whole{reinterpret_cast<std::byte*>(sums), float32, 0, 0, pitch, 1};
    const std::int64_t width = std::min(count, epilogue_.capacity());
    const std::int64_t height = epilogue_.capacity() / width;
    PixelRun part = run;
    for (std::int64_t row = 0; row < run.length; row += height) {
      part.x = run.x + row;
      part.length = std::min(height, run.length - row);
      for (std::int64_t column = 0; column < count; column += width) {
        const MatrixView values =
            whole.part(row, column, part.length, std::min(width, count - column));
        epilogue.run(part.tile(first + column, values.columns), &values);
      }
    }
  }

  Convolution problem_;
  Program epilogue_;
  Patches patches_;
  std::int64_t tasks_ = 0;
  std::int64_t grain_ = 1;
};

class PackedConvolution final : public ConvolutionKernel {
 public:
  PackedConvolution(const Machine& machine, const ir::Expr& epilogue, Convolution problem)
      : ConvolutionKernel(machine, "convolution", epilogue, std::move(problem)),
        groups_(result().shape[0]),
        pixels_(pixel_count(result())),
        filters_(result().shape[4]),
        padded_filters_(round_up(filters_, simd_.tile_columns)),
        k_(patches_.columns()),
        depth_(even_step(k_, max_depth, k_ > max_depth ? max_lanes : 1)),
        width_(even_step(filters_, max_block_filters, simd_.tile_columns)),
        filter_blocks_(ceil_div(filters_, width_)) {
    // Several tasks for each thread even out their speeds.
    const std::int64_t wanted = ceil_div(std::int64_t{4} * pool_.size(), groups_ * filter_blocks_);
    const std::int64_t tallest = std::max(ceil_div(pixels_, wanted), 4 * simd_.tile_rows);
    height_ = even_step(pixels_, std::min(tallest, max_block_pixels), simd_.tile_rows);
    tasks_ = groups_ * filter_blocks_ * ceil_div(pixels_, height_);
    grain_ = ceil_div(min_task_work, height_ * width_ * k_);

    const int workers = pool_.workers(tasks_, grain_);
    packed_ = reserve(groups_ * k_ * padded_filters_);
    strip_ = reserve(simd_.tile_rows * padded_pitch(depth_), workers);
    sums_ = reserve(height_ * padded_pitch(width_), workers);
  }

  void run(const Call& call) const override {
    pack_weights(call);
    run_tasks(call, [&](std::int64_t task, int worker, Interpreter& epilogue) {
      run_task(call, task, worker, epilogue);
    });
  }

 private:
  /// The packed weights are [group, slice, panel, depth, filter].
  float* block(const Call& call, std::int64_t group, std::int64_t first,
               std::int64_t filter) const {
    return packed_.of(call) + (group * k_ + first) * padded_filters_ +
           filter * std::min(depth_, k_ - first);
  }

  void pack_weights(const Call& call) const {
    const std::int64_t slices = ceil_div(k_, depth_);
    const auto pack = [&](std::int64_t begin, std::int64_t end, int) {
      for (std::int64_t at = begin; at < end; ++at) {
        const std::int64_t filter = at % filter_blocks_ * width_;
        const std::int64_t first = at / filter_blocks_ % slices * depth_;
        const std::int64_t group = at / filter_blocks_ / slices;
        const std::int64_t depth = std::min(depth_, k_ - first);
        const std::int64_t filters = std::min(width_, filters_ - filter);
        for_each_tap(weights(), call.operands[1], group, first, depth,
                     [&](const MatrixView& tap, std::int64_t row) {
                       pack_rows(simd_, tap.part(0, filter, tap.rows, filters), row, depth,
                                 block(call, group, first, filter));
                     });
      }
    };
    pool_.split(groups_ * slices * filter_blocks_, grain_for(depth_ * width_), pack);
  }

  /// Tasks that run at the same time share pixels.
  void run_task(const Call& call, std::int64_t task, int worker, Interpreter& epilogue) const {
    const std::int64_t filter = task % filter_blocks_ * width_;
    const std::int64_t group = task / filter_blocks_ % groups_;
    const std::int64_t top = task / filter_blocks_ / groups_ * height_;
    const std::int64_t height = std::min(height_, pixels_ - top);
    const std::int64_t filters = std::min(width_, filters_ - filter);
    const std::int64_t strip_pitch = padded_pitch(depth_);
    const std::int64_t sums_pitch = padded_pitch(width_);
    float* const strip = strip_.of(call, worker);
    float* const sums = sums_.of(call, worker);

    for (std::int64_t first = 0; first < k_; first += depth_) {
      const std::int64_t depth = std::min(depth_, k_ - first);
      for (std::int64_t row = 0; row < height; row += simd_.tile_rows) {
        const std::int64_t rows = std::min(simd_.tile_rows, height - row);
        for_each_run(result(), group, top + row, rows, [&](const PixelRun& run, std::int64_t at) {
          patches_.gather(call.operands[0], run, first, depth, strip + at * strip_pitch,
                          strip_pitch);
        });
        simd_.multiply({.rows = rows,
                        .columns = filters,
                        .depth = depth,
                        .a = strip,
                        .a_row_stride = strip_pitch,
                        .a_depth_stride = 1,
                        .b = block(call, group, first, filter),
                        .c = sums + row * sums_pitch,
                        .c_pitch = sums_pitch,
                        .accumulate = first > 0});
      }
    }
    for_each_run(result(), group, top, height, [&](const PixelRun& run, std::int64_t at) {
      finish(epilogue, run, filter, filters, sums + at * sums_pitch, sums_pitch);
    });
  }

  std::int64_t groups_;
  std::int64_t pixels_;
  std::int64_t filters_;
  std::int64_t padded_filters_;
  std::int64_t k_;
  std::int64_t depth_;
  /// The filters and the pixels in a task.
  std::int64_t width_;
  std::int64_t filter_blocks_;
  std::int64_t height_ = 0;
  Buffer<float> packed_;
  Buffer<float> strip_;
  Buffer<float> sums_;
};

/// Its operands have one group, whose channels are the convolution's groups.
class DepthwiseConvolution final : public ConvolutionKernel {
 public:
  DepthwiseConvolution(const Machine& machine, const ir::Expr& epilogue, Convolution problem)
      : ConvolutionKernel(machine, "convolution_depthwise", epilogue, std::move(problem)),
        multiply_(simd_.operation(ir::Op::multiply, ir::Type::f32)),
        width_(static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(
            std::clamp(patches_.channels(), max_lanes, max_depthwise_channels))))),
        height_(depthwise_block / width_),
        blocks_(ceil_div(patches_.channels(), width_)) {
    tasks_ = blocks_ * ceil_div(pixel_count(result()), height_);
    grain_ = grain_for(depthwise_block * patches_.taps());
    weights_ = reserve(patches_.taps() * blocks_ * width_);
    terms_ = reserve(depthwise_block, pool_.workers(tasks_, grain_));
    sums_ = reserve(depthwise_block, pool_.workers(tasks_, grain_));
  }

  void run(const Call& call) const override {
    float* const wide = weights_.of(call);
    std::fill_n(wide, patches_.taps() * blocks_ * width_, 0.0F);
    for_each_tap(weights(), call.operands[1], 0, 0, patches_.columns(),
                 [&](const MatrixView& tap, std::int64_t at) {
                   simd_.load(tap.transposed(), wide + at / tap.rows * blocks_ * width_, tap.rows);
                 });
    run_tasks(call, [&](std::int64_t task, int worker, Interpreter& epilogue) {
      run_task(call, task, worker, epilogue);
    });
  }

 private:
  void run_task(const Call& call, std::int64_t task, int worker, Interpreter& epilogue) const {
    const std::int64_t first = task % blocks_ * width_;
    const std::int64_t channels = std::min(width_, patches_.channels() - first);
    const std::int64_t top = task / blocks_ * height_;
    const std::int64_t height = std::min(height_, pixel_count(result()) - top);
    const std::int64_t count = height * width_;
    float* const terms = terms_.of(call, worker);
    float* const sums = sums_.of(call, worker);
    if (channels < width_) std::fill_n(terms, count, 0.0F);
    std::fill_n(sums, count, 0.0F);

    for (std::int64_t tap = 0; tap < patches_.taps(); ++tap) {
      for_each_run(result(), 0, top, height, [&](const PixelRun& run, std::int64_t at) {
        patches_.gather(call.operands[0], run, tap * patches_.channels() + first, channels,
                        terms + at * width_, width_);
      });
      auto* const words = reinterpret_cast<Word*>(terms);
      const float* factors = weights_.of(call) + tap * blocks_ * width_ + first;
      // The width is a power of two, so this mask repeats the weights for each pixel.
      const Argument repeated{reinterpret_cast<const Word*>(factors), width_ - 1};
      multiply_({words, Argument::varying}, repeated, repeated, count, words);
      simd_.add(sums, terms, count, sums);
    }
    for_each_run(result(), 0, top, height, [&](const PixelRun& run, std::int64_t at) {
      finish(epilogue, run, first, channels, sums + at * width_, width_);
    });
  }

  BlockOperation multiply_;
  /// The channels and the pixels in a task.
  std::int64_t width_;
  std::int64_t height_;
  std::int64_t blocks_;
  Buffer<float> weights_;
  Buffer<float> terms_;
  Buffer<float> sums_;
};

std::unique_ptr<Kernel> make_convolution(const Machine& machine, const ir::Expr& epilogue,
                                         Convolution problem) {
  const Shape shape = problem.operands[1].shape;
  if (shape[0] == 1 || shape[3] > 1 || shape[4] > 1) {
    return std::make_unique<PackedConvolution>(machine, epilogue, std::move(problem));
  }
  for (ir::Operand& operand : problem.operands) {
    std::swap(operand.shape[0], operand.shape[4]);
    std::swap(operand.strides[0], operand.strides[4]);
  }
  return std::make_unique<DepthwiseConvolution>(machine, epilogue, std::move(problem));
}

/// Runs a convolution for each phase, one after another in the same workspace.
class InputGradient final : public Kernel {
 public:
  InputGradient(const Machine& machine, const ir::Filtering& filtering, const ir::Problem& problem)
      : Kernel(machine, "convolution_input_gradient") {
    const ir::Phases<View> phases(filtering, {problem.inputs[1]}, {problem.outputs[0]});
    if (phases.has_gaps) {
      const ir::Map zero{ir::zero_body()};
      clear_ = make_kernel(machine, zero, {zero, {}, problem.outputs});
    }
    const ir::Operand gradient = ir::grouped_image(problem.inputs[0], filtering.groups);
    for (const auto& [weights, result, window] : phases.list) {
      parts_.push_back({make_convolution(machine, ir::Expr::identity(ir::Type::f32),
                                         {{gradient, weights, result}, 2, window}),
                        weights.place.offset, result.place.offset});
      workspace_bytes = std::max(workspace_bytes, parts_.back().kernel->workspace_bytes);
    }
  }

  void run(const Call& call) const override {
    if (clear_) clear_->run({call.operands.last(1), {}, nullptr});
    for (const Part& part : parts_) {
      const std::array operands{call.operands[0], call.operands[1] + part.weights_offset,
                                call.operands[2] + part.result_offset};
      part.kernel->run({operands, {}, call.workspace});
    }
  }

 private:
  struct View : ir::Operand {
    struct {
      std::int64_t offset;
    } place{};
  };

  struct Part {
    std::unique_ptr<Kernel> kernel;
    std::int64_t weights_offset;
    std::int64_t result_offset;
  };

  std::unique_ptr<Kernel> clear_;
  std::vector<Part> parts_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const ir::Conv& conv,
                                    const ir::Problem& problem) {
  const int groups = conv.filtering.groups;
  std::vector<ir::Operand> operands = operands_of(problem);
  for (ir::Operand& operand : operands) {
    operand = &operand == &operands[1] ? ir::grouped_weights(operand, groups)
                                       : ir::grouped_image(operand, groups);
  }
  return make_convolution(
      machine, conv.epilogue,
      {std::move(operands), static_cast<int>(problem.inputs.size()), conv.filtering.window});
}

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const ir::ConvInputGradient& gradient,
                                    const ir::Problem& problem) {
  return std::make_unique<InputGradient>(machine, gradient.filtering, problem);
}

}  // namespace tenslet::cpu
