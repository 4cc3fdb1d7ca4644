// An entry is a checksum, then the value. The checksum covers the key too, so that a whole entry
// under the wrong name is refused like a torn one.
#include "backends/cuda/jit/disk_cache.hpp"

#include <fmt/core.h>

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <random>

#include <tenslet/sha256.hpp>

namespace tenslet::cuda {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t checksum_bytes = 64;
/// Far above any cubin. A larger file is not worth reading to find that it is not one.
constexpr std::uintmax_t largest_entry = 64 << 20;

std::string checksum(std::string key, std::string_view value) { return sha256(key.append(value)); }

}  // namespace

std::optional<std::string> DiskCache::load(const std::string& key) const {
  if (folder_.empty()) return std::nullopt;
  const fs::path path = fs::path(folder_) / key;
  std::error_code error;
  const std::uintmax_t size = fs::file_size(path, error);
  if (error || size < checksum_bytes || size > largest_entry) return std::nullopt;

  std::string entry(size, '\0');
  std::ifstream(path, std::ios::binary).read(entry.data(), static_cast<std::streamsize>(size));
  std::string value = entry.substr(checksum_bytes);
  if (!entry.starts_with(checksum(key, value))) return std::nullopt;
  return value;
}

void DiskCache::store(const std::string& key, std::string_view value) const {
  if (folder_.empty()) return;
  const fs::path folder = folder_;
  std::error_code error;
  fs::create_directories(folder, error);

  // Process numbers would not do: containers that share a folder repeat them.
  std::random_device random;
  const fs::path draft = folder / fmt::format("{}.{:08x}{:08x}.draft", key, random(), random());
  std::ofstream file(draft, std::ios::binary);
  file << checksum(key, value) << value;
  file.close();
  if (file) fs::rename(draft, folder / key, error);
  if (!file || error) fs::remove(draft, error);
}

}  // namespace tenslet::cuda
