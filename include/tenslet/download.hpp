// Reading a result while later work runs.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include <tenslet/export.hpp>
#include <tenslet/tensor.hpp>

namespace tenslet {

/// `Tensor::read` waits for all the work on the stream. Make a Download, queue more work, and then
/// read it, and the device stays busy while the host looks at the result.
class TENSLET_API Download {
 public:
  /// Does not wait. Throws as `Tensor::read` does.
  explicit Download(const Tensor& tensor);
  Download(const Download&) = delete;
  Download& operator=(const Download&) = delete;
  ~Download();

  /// Waits for the work that was queued before this was made, and copies the elements in row-major
  /// order into exactly as many bytes. Throws ArgumentError if the tensor's memory has been written
  /// since then. An index out of range may be reported only at the stream's next synchronisation.
  void read(std::span<std::byte> bytes) const;

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace tenslet
