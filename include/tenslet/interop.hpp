// Sharing memory with other libraries, on the CPU and on CUDA, without a copy.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include <tenslet/export.hpp>
#include <tenslet/stream.hpp>
#include <tenslet/tensor.hpp>

namespace tenslet {

/// Strided elements at an address that another library understands.
struct SharedView {
  /// The first element: a host pointer, or one of the CUDA device's primary context.
  void* data = nullptr;
  DType dtype = float32;
  Shape shape;
  Strides strides;
  Device device = Device(DeviceKind::cpu);
  /// The memory is valid while a copy of this lives.
  std::shared_ptr<void> owner;
};

/// A tensor over another library's memory, whose writers the current stream must already be ordered
/// after. Borrowed tensors that overlap are treated as views of one another.
///
/// `owner` is dropped once no tensor views the memory and all work queued on it is done. If work is
/// in flight when the last view goes, that is in a later `borrow`, `lend`, synchronisation or read
/// on the host, on any thread. Throws ArgumentError for a negative stride or a misaligned address,
/// and UnsupportedError on WebGPU.
TENSLET_API Tensor borrow(const SharedView& view);

/// Gives another library a tensor's elements. On CUDA, `stream` is made to wait for the work queued
/// on them so far. Once the result's `owner` is dropped, Tenslet's later use or reuse of the memory
/// waits for all that any stream of the device has queued by then. Throws UnsupportedError on
/// WebGPU and inside `compile`.
TENSLET_API SharedView lend(const Tensor& tensor, std::optional<std::uintptr_t> stream = {});

/// The CUstream beneath a CUDA stream, which lives as long as it does. Zero on other devices.
TENSLET_API std::uintptr_t native_handle(const Stream& stream);

}  // namespace tenslet
