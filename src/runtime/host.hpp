// What the machine is, and how much of it this process may use.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace tenslet::runtime {

struct Host {
  std::string name = "CPU";
  /// Physical memory, or the control group's limit if that is lower.
  std::int64_t memory_bytes = 0;
  std::int64_t last_cache_bytes = 0;
  /// One hardware thread's share of the second-level cache.
  std::int64_t thread_cache_bytes = std::int64_t{512} << 10;
  /// The processors in the affinity mask, or the control group's quota if that is lower.
  int threads = 1;
};

/// Reads proc/ and sys/ under `root`. What cannot be read keeps its default.
Host inspect_host(const std::filesystem::path& root = "/");

}  // namespace tenslet::runtime
