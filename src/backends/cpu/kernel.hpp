// What the CPU's kernels share. A kernel divides its problem into tiles, spreads them over the
// pool, and leaves the arithmetic to the routines of one instruction set.
//
// The order of every sum is fixed by the problem alone, never by the number of threads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "backends/cpu/pool.hpp"
#include "backends/cpu/simd/routines.hpp"
#include "base/arithmetic.hpp"
#include "runtime/backend.hpp"
#include "runtime/host.hpp"

namespace tenslet::cpu {

struct Machine {
  const runtime::Host& host;
  const Routines& simd;
  Pool& pool;
};

struct Call {
  /// The first element of each input, then of each output.
  std::span<std::byte* const> operands;
  std::span<const Word> scalars;
  std::byte* workspace;
};

/// A part of the workspace: an array for each worker, or one for all.
template <class T>
struct Buffer {
  std::int64_t offset = 0;
  std::int64_t bytes_each = 0;

  T* of(const Call& call, int worker = 0) const {
    return reinterpret_cast<T*>(call.workspace + offset + worker * bytes_each);
  }
};

/// How many items to give a thread at once, if each touches `elements`: some microseconds' worth.
constexpr std::int64_t grain_for(std::int64_t elements) {
  return ceil_div(std::int64_t{1} << 14, std::max<std::int64_t>(elements, 16));
}

/// The step that covers `size` in the fewest equal steps of at most `limit`, in whole `unit`s.
constexpr std::int64_t even_step(std::int64_t size, std::int64_t limit, std::int64_t unit) {
  const std::int64_t units = ceil_div(size, unit);
  return ceil_div(units, ceil_div(units, std::max<std::int64_t>(1, limit / unit))) * unit;
}

/// A pitch for rows of floats: an odd number of cache lines, so that they fall in different sets.
constexpr std::int64_t padded_pitch(std::int64_t length) {
  return (ceil_div(length, max_lanes) | 1) * max_lanes;
}

class Kernel : public runtime::Kernel {
 public:
  virtual void run(const Call& call) const = 0;

 protected:
  Kernel(const Machine& machine, const char* kernel_name)
      : simd_(machine.simd), pool_(machine.pool) {
    name = kernel_name;
  }

  template <class T = float>
  Buffer<T> reserve(std::int64_t count, int workers = 1) {
    const std::int64_t bytes = round_up(count * std::int64_t{sizeof(T)}, runtime::block_alignment);
    const Buffer<T> buffer{workspace_bytes, bytes + (workers > 1 && count > 0 ? worker_gap : 0)};
    workspace_bytes += buffer.bytes_each * workers;
    return buffer;
  }

  const Routines& simd_;
  Pool& pool_;

 private:
  /// The bytes between workers' arrays, against false sharing: a core's hardware prefetcher runs
  /// past the end of one, and would take lines from the next. On two Zen 5 cores this made MiniLM
  /// in int8 12% faster, and a larger gap did no more.
  static constexpr std::int64_t worker_gap = 4096;
};

std::unique_ptr<Kernel> make_kernel(const Machine&, const ir::Map&, const ir::Problem&);
std::unique_ptr<Kernel> make_kernel(const Machine&, const ir::ForEach&, const ir::Problem&);
std::unique_ptr<Kernel> make_kernel(const Machine&, const ir::Copy&, const ir::Problem&);
std::unique_ptr<Kernel> make_kernel(const Machine&, const ir::Reduce&, const ir::Problem&);
std::unique_ptr<Kernel> make_kernel(const Machine&, const ir::Gather&, const ir::Problem&);
std::unique_ptr<Kernel> make_kernel(const Machine&, const ir::Scatter&, const ir::Problem&);
std::unique_ptr<Kernel> make_kernel(const Machine&, const ir::IndexedWrite&, const ir::Problem&);
std::unique_ptr<Kernel> make_kernel(const Machine&, const ir::Sort&, const ir::Problem&);
std::unique_ptr<Kernel> make_kernel(const Machine&, const ir::Scan&, const ir::Problem&);
std::unique_ptr<Kernel> make_kernel(const Machine&, const ir::Sample&, const ir::Problem&);
std::unique_ptr<Kernel> make_kernel(const Machine&, const ir::Matmul&, const ir::Problem&);
std::unique_ptr<Kernel> make_kernel(const Machine&, const ir::Softmax&, const ir::Problem&);
std::unique_ptr<Kernel> make_kernel(const Machine&, const ir::Norm&, const ir::Problem&);
std::unique_ptr<Kernel> make_kernel(const Machine&, const ir::Quantize&, const ir::Problem&);
std::unique_ptr<Kernel> make_kernel(const Machine&, const ir::NormGradient&, const ir::Problem&);
std::unique_ptr<Kernel> make_kernel(const Machine&, const ir::CrossEntropy&, const ir::Problem&);
std::unique_ptr<Kernel> make_kernel(const Machine&, const ir::Attention&, const ir::Problem&);
std::unique_ptr<Kernel> make_kernel(const Machine&, const ir::AttentionGradient&,
                                    const ir::Problem&);

}  // namespace tenslet::cpu
