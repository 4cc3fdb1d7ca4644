// What the environment asks of a test, and which devices it offers.
#pragma once

#include <cstdlib>
#include <string>

#include <tenslet/error.hpp>
#include <tenslet/stream.hpp>

namespace tenslet::cases {

inline std::string setting(const char* variable) {
  const char* value = std::getenv(variable);
  return value == nullptr ? "" : value;
}

/// Whether TENSLET_REQUIRE names this kind of device, whose absence is then a failure.
inline bool is_required(const std::string& kind) {
  return ("," + setting("TENSLET_REQUIRE") + ",").find("," + kind + ",") != std::string::npos;
}

/// Why the device cannot be used, or nothing. A kernel that faults takes its device down for good.
inline std::string trouble_with(Device device) {
  try {
    synchronize(device);
  } catch (const Error& error) {
    return error.what();
  }
  return {};
}

}  // namespace tenslet::cases
