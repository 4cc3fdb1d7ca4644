#include "runtime/host.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <fstream>
#include <thread>
#include <vector>

#include "base/arithmetic.hpp"

namespace tenslet::runtime {
namespace {

using std::filesystem::path;

/// The numbers that a file starts with. Zero for any that is missing, or is a word such as "max".
std::pair<std::int64_t, std::int64_t> read_numbers(const path& file) {
  std::pair<std::int64_t, std::int64_t> numbers;
  std::ifstream(file) >> numbers.first >> numbers.second;
  return numbers;
}

std::int64_t read_number(const path& file) { return read_numbers(file).first; }

void read_name(const path& root, Host& host) {
  std::ifstream file(root / "proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const std::size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) {
      host.name = line.substr(colon + 2, line.find_last_not_of(' ') - colon - 1);
      return;
    }
  }
}

/// How many processors a mask such as "00000000,00010001" names.
int count_processors(const path& file) {
  std::ifstream mask(file);
  int count = 0;
  for (std::uint32_t word = 0; mask >> std::hex >> word; mask.ignore()) {
    count += std::popcount(word);
  }
  return std::max(count, 1);
}

void read_caches(const path& root, Host& host) {
  for (int index = 0;; ++index) {
    const path cache = root / "sys/devices/system/cpu/cpu0/cache/index" += std::to_string(index);
    const std::int64_t bytes = read_number(cache / "size") << 10;
    if (bytes == 0) return;
    host.last_cache_bytes = std::max(host.last_cache_bytes, bytes);
    if (read_number(cache / "level") == 2) {
      host.thread_cache_bytes = bytes / count_processors(cache / "shared_cpu_map");
    }
  }
}

/// The folders of this process's control groups and their ancestors, any of which may limit it.
std::vector<path> control_groups(const path& root) {
  std::vector<path> folders;
  std::ifstream file(root / "proc/self/cgroup");
  // A line is "number:controllers:/group". In version 2 the controllers are empty.
  for (std::string number, controllers, group; std::getline(file, number, ':') &&
                                               std::getline(file, controllers, ':') &&
                                               std::getline(file, group);) {
    folders.push_back(root / "sys/fs/cgroup" / controllers);
    for (const path& part : path(group).relative_path()) folders.push_back(folders.back() / part);
  }
  return folders;
}

void apply_limits(const path& group, Host& host) {
  const std::pair old_quota{read_number(group / "cpu.cfs_quota_us"),
                            read_number(group / "cpu.cfs_period_us")};
  for (const auto& [quota, period] : {read_numbers(group / "cpu.max"), old_quota}) {
    if (quota <= 0 || period <= 0) continue;
    host.threads = static_cast<int>(std::min<std::int64_t>(host.threads, ceil_div(quota, period)));
  }
  for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
    const std::int64_t limit = read_number(group / file);
    if (limit > 0) host.memory_bytes = std::min(host.memory_bytes, limit);
  }
}

/// By the process's mask, not the caller's: the first call may come from a pinned thread.
int allowed_processors() {
#ifdef __linux__
  cpu_set_t mask;
  if (sched_getaffinity(getpid(), sizeof(mask), &mask) == 0) return CPU_COUNT(&mask);
#endif
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

}  // namespace

Host inspect_host(const path& root) {
  Host host{.memory_bytes = std::int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE),
            .threads = allowed_processors()};
  read_name(root, host);
  read_caches(root, host);
  for (const path& group : control_groups(root)) apply_limits(group, host);
  return host;
}

}  // namespace tenslet::runtime
