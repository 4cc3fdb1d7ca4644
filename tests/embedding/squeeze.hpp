// Makes the default device's memory run out.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <tenslet/tenslet.hpp>

namespace tenslet::testing {

inline constexpr std::int64_t mebibyte = 1 << 20;
/// All sizes are rounded up to it.
inline constexpr std::int64_t least_bytes = 256;

/// While it lives, only so many more bytes can be had.
class Squeeze {
 public:
  explicit Squeeze(std::int64_t room) {
    release_cached_memory();
    set_memory_limit(reserved_bytes());
    // Takes up the free parts of segments that are partly in use.
    for (std::int64_t bytes = mebibyte; bytes >= least_bytes;) {
      try {
        ballast_.push_back(empty({bytes}, uint8));
      } catch (const OutOfMemoryError&) {
        bytes /= 2;
      }
    }
    set_memory_limit(reserved_bytes() + room);
  }
  Squeeze(const Squeeze&) = delete;
  Squeeze& operator=(const Squeeze&) = delete;
  ~Squeeze() { set_memory_limit(std::nullopt); }

 private:
  std::vector<Tensor> ballast_;
};

}  // namespace tenslet::testing
