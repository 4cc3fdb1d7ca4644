// A convolution, and its input gradient, which is several.
//
// A depthwise one has no product to speak of, and multiplies tap by tap, with vectors along the
// channels. convolution_packed.cpp has all the others.
#include "backends/cpu/kernels/convolution.hpp"

#include <bit>
#include <utility>
#include <vector>

#include "backends/cpu/kernels/windows.hpp"
#include "ir/convolution.hpp"

namespace tenslet::cpu {
namespace {

/// A depthwise task's patches and sums both stay in the L1 cache.
constexpr std::int64_t depthwise_block = 2048;
constexpr std::int64_t max_depthwise_channels = 64;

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
    return make_packed_convolution(machine, epilogue, std::move(problem));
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
