#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include <tenslet/export.hpp>

namespace tenslet {

/// The SHA-256 of FIPS 180-4, of a message that comes in parts. It names compiled kernels, and
/// checks downloads.
class TENSLET_API Sha256 {
 public:
  Sha256();

  void append(std::string_view bytes);

  /// Of all the parts so far, as 64 lower-case hexadecimal digits.
  std::string digits() const;

 private:
  std::array<std::uint32_t, 8> state_;
  /// What does not yet fill a block.
  std::string pending_;
  std::uint64_t size_ = 0;
};

/// The digits of a whole message.
TENSLET_API std::string sha256(std::string_view message);

}  // namespace tenslet
