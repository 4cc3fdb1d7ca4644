#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tenslet::cuda {

/// Compiled kernels in a folder, a file to each. Any number of threads and processes may share it.
/// Whatever is wrong with the folder or an entry shows only as a miss.
class DiskCache {
 public:
  /// With an empty name, nothing is kept.
  explicit DiskCache(std::string folder) : folder_(std::move(folder)) {}

  std::optional<std::string> load(const std::string& key) const;
  void store(const std::string& key, std::string_view value) const;

 private:
  std::string folder_;
};

}  // namespace tenslet::cuda
