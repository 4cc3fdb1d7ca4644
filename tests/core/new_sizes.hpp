// The promise that warm_up keeps on every back end with a compiler.
#pragma once

#include <gtest/gtest.h>
#include <malloc.h>

#include <cstdint>
#include <functional>
#include <random>

#include <tenslet/tenslet.hpp>
#include <tenslet/warm_up.hpp>

namespace tenslet {

/// A masked encoder, called eagerly and compiled, on a batch of any length.
class VaryingEncoder {
 public:
  VaryingEncoder(std::int64_t width, DType dtype, Device device)
      : width_(width), init_{.dtype = dtype, .device = device, .fill = false} {}

  void operator()(std::int64_t length) const {
    const NoGradScope no_grad;
    const Tensor x = empty({2, length, width_}, init_.dtype, init_.device);
    const Tensor keep = empty({2, 1, 1, length}, bool_, init_.device);
    // In place, which WebGPU has another kernel for.
    Tensor y = block_(x, {.mask = keep});
    y += compiled_(x, keep);
  }

 private:
  std::int64_t width_;
  nn::Init init_;
  nn::EncoderBlock block_{{.width = width_, .heads = width_ / 32, .hidden = 2 * width_}, init_};
  std::function<Tensor(const Tensor&, const Tensor&)> compiled_ = compile(
      [block = block_](const Tensor& x, const Tensor& keep) { return block(x, {.mask = keep}); });
};

inline std::int64_t heap_bytes() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<std::int64_t>(heap.uordblks + heap.hblkhd);
}

/// Calls `run` on `count` seeded random lengths from 1 to `longest`.
inline void run_random_lengths(int count, std::int64_t longest,
                               const std::function<void(std::int64_t)>& run) {
  std::mt19937 random(count);
  for (int call = 0; call < count; ++call) run(1 + static_cast<std::int64_t>(random()) % longest);
}

}  // namespace tenslet
