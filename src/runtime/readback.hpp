// A download that waits only for the work that was queued before it began.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "runtime/backend.hpp"
#include "runtime/view.hpp"

namespace tenslet::runtime {

class Readback : public Handle {
 public:
  /// Takes as many bytes as it was started for. The memory has not been written since.
  virtual void read(std::span<std::byte> bytes) = 0;
};

/// What a back end also derives from if its streams share one queue, so that another stream's
/// download would wait for the later work too.
class ReadbackFactory {
 public:
  virtual std::unique_ptr<Readback> start_readback(Address from, std::int64_t bytes) = 0;

 protected:
  ~ReadbackFactory() = default;
};

/// Of a contiguous view that is not empty, on the current stream. It is the back end's own, or else
/// one that downloads on another stream.
std::unique_ptr<Readback> start_readback(const View& view, std::int64_t bytes);

}  // namespace tenslet::runtime
