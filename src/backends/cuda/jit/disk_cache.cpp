// An entry is a checksum, then the value. The checksum covers the key too, so that a whole entry
// under the wrong name is refused like a torn one. Its modification time is that of its last use,
// since many file systems keep no access times.
#include "backends/cuda/jit/disk_cache.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <random>
#include <vector>

#include <tenslet/sha256.hpp>

namespace tenslet::cuda {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t checksum_bytes = 64;
/// Far above any cubin. A larger file is not worth reading to find that it is not one.
constexpr std::uintmax_t largest_entry = 64 << 20;

std::string checksum(std::string key, std::string_view value) { return sha256(key.append(value)); }

/// Whether it is an entry under a SHA-256, or the draft of one. Nothing else is ever deleted.
bool is_evictable(const std::string& name) {
  const std::size_t digits = std::min(name.find_first_not_of("0123456789abcdef"), name.size());
  return digits == checksum_bytes && (digits == name.size() || name.ends_with(".draft"));
}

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
  ::utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
  return value;
}

void DiskCache::store(const std::string& key, std::string_view value) const {
  if (folder_.empty()) return;
  const fs::path folder = folder_;
  std::error_code error;
  fs::create_directories(folder, error);
  const auto bytes = static_cast<std::int64_t>(checksum_bytes + value.size());
  if ((headroom_ -= bytes) < 0) {
    headroom_ = capacity_ / 8;
    evict(capacity_ - capacity_ / 8 - bytes);
  }

  // Process numbers would not do: containers that share a folder repeat them.
  std::random_device random;
  const fs::path draft = folder / fmt::format("{}.{:08x}{:08x}.draft", key, random(), random());
  std::ofstream file(draft, std::ios::binary);
  file << checksum(key, value) << value;
  file.close();
  if (file) fs::rename(draft, folder / key, error);
  if (!file || error) fs::remove(draft, error);
}

void DiskCache::evict(std::int64_t bytes) const {
  struct File {
    fs::path path;
    fs::file_time_type last_use;
    std::int64_t bytes;
  };
  std::vector<File> files;
  std::int64_t total = 0;
  std::error_code error;
  for (fs::directory_iterator at(folder_, error), end; !error && at != end; at.increment(error)) {
    if (!is_evictable(at->path().filename())) continue;
    // Another process may be deleting it too.
    std::error_code gone;
    const auto size = static_cast<std::int64_t>(at->file_size(gone));
    if (gone) continue;
    files.push_back({at->path(), at->last_write_time(gone), size});
    total += size;
  }
  std::ranges::sort(files, {}, &File::last_use);
  for (auto file = files.begin(); file != files.end() && total > bytes; ++file) {
    fs::remove(file->path, error);
    total -= file->bytes;
  }
}

}  // namespace tenslet::cuda
