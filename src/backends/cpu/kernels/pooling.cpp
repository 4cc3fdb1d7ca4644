// Pooling folds a block of pixels and channels tap by tap. Its gradient gives each task a few
// channels of one whole image, so that overlapping windows add in a fixed order.
#include <cmath>
#include <limits>
#include <span>

#include "backends/cpu/kernels/patches.hpp"
#include "backends/cpu/kernels/windows.hpp"
#include "ir/convolution.hpp"
#include "ir/mean.hpp"

namespace tenslet::cpu {
namespace {

using Kind = ir::Pool::Kind;

/// A task's taps and results both stay in the L1 cache.
constexpr std::int64_t block_elements = 2048;
constexpr std::int64_t max_block_channels = 128;

/// The taps of one window along one axis that fall on the image.
struct Taps {
  std::int64_t first;
  std::int64_t step;
  std::int64_t count;
  /// How many a mean divides by.
  std::int64_t counted;
};

Taps taps_of(const ir::Pool& pool, const ir::Operand& image, int axis, std::int64_t window) {
  const std::int64_t step = pool.window.dilation[axis];
  const std::int64_t start = window * pool.window.stride[axis] - pool.window.padding[axis];
  const auto taps_before = [&](std::int64_t edge) {
    return start >= edge ? 0
                         : std::min<std::int64_t>(pool.size[axis], ceil_div(edge - start, step));
  };
  const std::int64_t length = image.shape[2 + axis];
  const std::int64_t count = taps_before(length) - taps_before(0);
  return {start + taps_before(0) * step, step, count,
          pool.kind == Kind::padded_mean ? taps_before(length + pool.window.padding[axis]) : count};
}

class Pooling final : public Kernel {
 public:
  Pooling(const Machine& machine, const ir::Pool& pool, const ir::Problem& problem)
      : Kernel(machine, "pool"),
        primitive_(pool),
        image_(ir::grouped_image(problem.inputs[0], 1)),
        result_(ir::grouped_image(problem.outputs[0], 1)),
        patches_(simd_, image_, pool.window, {pool.size[0], pool.size[1]},
                 pool.kind == Kind::max ? -std::numeric_limits<float>::infinity() : 0),
        width_(std::min(patches_.channels(), max_block_channels)),
        height_(block_elements / width_),
        blocks_(ceil_div(patches_.channels(), width_)),
        tasks_(blocks_ * ceil_div(pixel_count(result_), height_)),
        grain_(grain_for(block_elements * patches_.taps())),
        taps_(reserve(block_elements, pool_.workers(tasks_, grain_))),
        results_(reserve(block_elements, pool_.workers(tasks_, grain_))) {}

  void run(const Call& call) const override {
    pool_.split(tasks_, grain_, [&](std::int64_t begin, std::int64_t end, int worker) {
      for (std::int64_t task = begin; task < end; ++task) run_task(call, task, worker);
    });
  }

 private:
  void run_task(const Call& call, std::int64_t task, int worker) const {
    const std::int64_t first = task % blocks_ * width_;
    const std::int64_t channels = std::min(width_, patches_.channels() - first);
    const std::int64_t top = task / blocks_ * height_;
    const std::int64_t height = std::min(height_, pixel_count(result_) - top);
    float* const results = results_.of(call, worker);

    const auto fold = [&](float gain) {
      for (std::int64_t tap = 0; tap < patches_.taps(); ++tap) {
        float* const values = tap == 0 ? results : taps_.of(call, worker);
        for_each_run(result_, 0, top, height, [&](const PixelRun& run, std::int64_t at) {
          patches_.gather(call.operands[0], run, tap * patches_.channels() + first, channels,
                          values + at * channels, channels);
        });
        if (gain != 1) {
          for (float& value : std::span(values, height * channels)) value *= gain;
        }
        if (tap == 0) continue;
        if (primitive_.kind == Kind::max) {
          simd_.fold_into(ir::Op::maximum, ir::Type::f32, reinterpret_cast<const Word*>(values),
                          height * channels, reinterpret_cast<Word*>(results));
        } else {
          simd_.add(results, values, height * channels, results);
        }
      }
    };
    fold(1);
    // Scaling the terms costs a pass over each, so it waits until a sum may have overflowed.
    const auto is_finite = [](float sum) { return std::isfinite(sum); };
    const bool scales = primitive_.kind != Kind::max &&
                        !std::all_of(results, results + height * channels, is_finite);
    const float gain = scales ? ir::mean_gain(patches_.taps()) : 1;
    if (scales) fold(gain);
    for_each_run(result_, 0, top, height, [&](const PixelRun& run, std::int64_t at) {
      if (primitive_.kind != Kind::max) divide(run, gain, results + at * channels, channels);
      simd_.store(results + at * channels, channels,
                  run.tile(first, channels).of(result_, call.operands[1]));
    });
  }

  void divide(const PixelRun& run, float gain, float* sums, std::int64_t channels) const {
    const std::int64_t rows = taps_of(primitive_, image_, 0, run.y).counted;
    for (std::int64_t x = run.x; x < run.x + run.length; ++x) {
      const auto count = static_cast<float>(rows * taps_of(primitive_, image_, 1, x).counted);
      for (std::int64_t channel = 0; channel < channels; ++channel) *sums++ /= count * gain;
    }
  }

  ir::Pool primitive_;
  ir::Operand image_;
  ir::Operand result_;
  Patches patches_;
  /// The channels and the pixels in a task.
  std::int64_t width_;
  std::int64_t height_;
  std::int64_t blocks_;
  std::int64_t tasks_;
  std::int64_t grain_;
  Buffer<float> taps_;
  Buffer<float> results_;
};

class PoolingGradient final : public Kernel {
 public:
  PoolingGradient(const Machine& machine, const ir::Pool& pool, const ir::Problem& problem)
      : Kernel(machine, "pool_gradient"),
        primitive_(pool),
        gradient_(ir::grouped_image(problem.inputs[0], 1)),
        image_(ir::grouped_image(problem.inputs[1], 1)),
        result_(ir::grouped_image(problem.outputs[0], 1)),
        width_(std::min(image_.shape[4], max_lanes)),
        blocks_(ceil_div(image_.shape[4], width_)),
        elements_(image_.shape[2] * image_.shape[3] * width_) {
    const int workers = pool_.workers(image_.shape[1] * blocks_, grain_for(elements_));
    values_ = reserve(pool.kind == Kind::max ? elements_ : 0, workers);
    sums_ = reserve(elements_, workers);
    shares_ = reserve(gradient_.shape[3] * width_, workers);
  }

  void run(const Call& call) const override {
    pool_.split(image_.shape[1] * blocks_, grain_for(elements_),
                [&](std::int64_t begin, std::int64_t end, int worker) {
                  for (std::int64_t task = begin; task < end; ++task) run_task(call, task, worker);
                });
  }

 private:
  void run_task(const Call& call, std::int64_t task, int worker) const {
    const std::int64_t first = task % blocks_ * width_;
    const std::int64_t channels = std::min(width_, image_.shape[4] - first);
    const auto row_of = [&](const ir::Operand& image, int operand, std::int64_t y) {
      const PixelRun run{0, task / blocks_, y, 0, image.shape[3]};
      return run.tile(first, channels).of(image, call.operands[operand]);
    };
    const std::int64_t row_pitch = image_.shape[3] * width_;
    float* const values = values_.of(call, worker);
    float* const sums = sums_.of(call, worker);
    float* const shares = shares_.of(call, worker);

    std::fill_n(sums, elements_, 0.0F);
    for (std::int64_t y = 0; y < image_.shape[2] && primitive_.kind == Kind::max; ++y) {
      simd_.load(row_of(image_, 1, y), values + y * row_pitch, width_);
    }
    for (std::int64_t y = 0; y < gradient_.shape[2]; ++y) {
      simd_.load(row_of(gradient_, 0, y), shares, width_);
      const Taps down = taps_of(primitive_, image_, 0, y);
      for (std::int64_t x = 0; x < gradient_.shape[3]; ++x) {
        share_out(down, taps_of(primitive_, image_, 1, x), channels, shares + x * width_, values,
                  sums);
      }
    }
    for (std::int64_t y = 0; y < image_.shape[2]; ++y) {
      simd_.store(sums + y * row_pitch, width_, row_of(result_, 2, y));
    }
  }

  /// Adds one window's gradient to `sums`, which are laid out as `values` are.
  void share_out(const Taps& down, const Taps& across, std::int64_t channels, float* shares,
                 const float* values, float* sums) const {
    const auto for_each_element = [&](const auto& visit) {
      for (std::int64_t row = 0; row < down.count; ++row) {
        const std::int64_t start = (down.first + row * down.step) * image_.shape[3] + across.first;
        for (std::int64_t column = 0; column < across.count; ++column) {
          const std::int64_t at = (start + column * across.step) * width_;
          for (std::int64_t channel = 0; channel < channels; ++channel)
            visit(at + channel, channel);
        }
      }
    };
    if (primitive_.kind != Kind::max) {
      const auto count = static_cast<float>(down.counted * across.counted);
      for (std::int64_t channel = 0; channel < channels; ++channel) shares[channel] /= count;
      for_each_element([&](std::int64_t at, std::int64_t channel) { sums[at] += shares[channel]; });
      return;
    }
    std::array<std::int64_t, max_lanes> chosen{};
    std::iota(chosen.begin(), chosen.end(), (down.first * image_.shape[3] + across.first) * width_);
    for_each_element([&](std::int64_t at, std::int64_t channel) {
      const bool wins = values[at] > values[chosen[channel]] || std::isnan(values[at]);
      chosen[channel] = wins ? at : chosen[channel];
    });
    for (std::int64_t channel = 0; channel < channels; ++channel) {
      sums[chosen[channel]] += shares[channel];
    }
  }

  ir::Pool primitive_;
  ir::Operand gradient_;
  ir::Operand image_;
  ir::Operand result_;
  /// The channels in a task.
  std::int64_t width_;
  std::int64_t blocks_;
  std::int64_t elements_;
  Buffer<float> values_;
  Buffer<float> sums_;
  Buffer<float> shares_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const ir::Pool& pool,
                                    const ir::Problem& problem) {
  return std::make_unique<Pooling>(machine, pool, problem);
}

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const ir::PoolGradient& gradient,
                                    const ir::Problem& problem) {
  return std::make_unique<PoolingGradient>(machine, gradient.pool, problem);
}

}  // namespace tenslet::cpu
