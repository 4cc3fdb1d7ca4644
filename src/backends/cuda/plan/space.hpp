// What the planners of the memory-bound kernels share: the host's side of kernels/layout.cuh and
// kernels/operands.cuh.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backends/cuda/plan/plan.hpp"

namespace tenslet::cuda {

/// Some of the axes of a `Space`, merged into as few as possible, but at least one. Packets run
/// along the last.
class Axes {
 public:
  /// Axes [first, last) of the operands, in the order in which `leader` lies in memory.
  Axes(std::span<const ir::Operand> operands, int first, int last, int leader);

  int rank() const { return operands_.front().rank(); }
  std::int64_t size(int axis) const { return operands_.front().shape[axis]; }
  std::int64_t stride(int operand, int axis) const { return operands_[operand].strides[axis]; }
  std::int64_t packets(int width = 1) const;

  /// The widest packet in which every access to an operand is one aligned vector, or else 1.
  int vector_width(int operand) const;

  /// Removes an axis, and returns it.
  Axes take(int axis);

 private:
  std::vector<ir::Operand> operands_;
};

/// The operands of one kernel, which all have one shape. They are numbered as on the device: the
/// inputs, the outputs, then the elements' position.
class Space {
 public:
  /// The elements that a `Packet` has room for.
  static constexpr int max_packet_width = 8;

  struct Options {
    bool uses_position = false;
    /// Adds a last input that has no memory: an int32 whose value is its offset by these strides.
    std::optional<Strides> counter;
    /// The largest offset, in elements, that the kernel reaches beyond what the views show.
    std::int64_t reach = 0;
  };

  Space(std::span<const View> inputs, std::span<const View> outputs, const Options& options);

  int inputs() const { return inputs_; }
  int first_output() const { return inputs_; }
  int rank() const { return operands_.front().rank(); }
  /// Whether `Index` has 64 bits.
  bool is_wide() const { return wide_; }
  Axes axes(int first, int last, int leader) const { return {operands_, first, last, leader}; }

  /// The widest packet that keeps every operand's within 16 bytes, and `leader`'s a vector.
  int packet_width(const Axes& along, int leader) const;
  /// Bytes in the largest element.
  int element_bytes() const;
  /// The same, but for inputs that are broadcast along a packet, which load one element for it, and
  /// for those in the bit mask `held`, which a thread loads only once.
  int streamed_bytes(const Axes& along, unsigned held = 0) const;
  /// A bit for each input that is the same all along the first `count` of the axes.
  unsigned constant_inputs(const Axes& axes, int count) const;
  /// Halves `unroll` until a thread's copies of `expr` and of the inputs' packets are few enough to
  /// compile quickly and to stay in registers.
  int limit_unroll(int unroll, const Axes& along, const ir::Expr& expr, unsigned held) const;

  /// Starts a step: defines `Io`, the kernel's `Operands`, and adds their addresses. Its outputs
  /// take single elements if `narrow_outputs` is set.
  Step begin_step(std::string name, std::string header, const Axes& along, int width,
                  bool narrow_outputs = false) const;

  // Each of these adds a parameter of the device type that it names.
  void add_index(Step& step, std::int64_t value) const;
  void add_divisor(Step& step, std::int64_t value) const;
  void add_layout(Step& step, const Axes& axes, int width = 1) const;

 private:
  std::string accessor(int operand, const Axes& along, int width) const;

  std::vector<ir::Operand> operands_;
  /// For each input and output. A counter has none.
  std::vector<std::optional<Place>> places_;
  int inputs_;
  /// Whether indices need 64 bits.
  bool wide_;
};

/// A grid of at least `blocks`, which `block_index` numbers. It leaves y free.
std::array<std::int64_t, 3> grid_of(std::int64_t blocks);

}  // namespace tenslet::cuda
