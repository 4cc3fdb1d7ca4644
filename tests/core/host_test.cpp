#include "runtime/host.hpp"

#include <unistd.h>

#include <fstream>

#include <gtest/gtest.h>

namespace tenslet::runtime {
namespace {

/// Makes up a machine's proc/ and sys/.
class HostFiles : public testing::Test {
 protected:
  ~HostFiles() override { std::filesystem::remove_all(root_); }

  void write(const std::string& file, const char* text) const {
    std::filesystem::create_directories((root_ / file).parent_path());
    std::ofstream(root_ / file) << text << '\n';
  }

  Host inspect() const { return inspect_host(root_); }

 private:
  std::filesystem::path root_ = testing::TempDir() + "tenslet_host_" + std::to_string(getpid());
};

TEST_F(HostFiles, MayAllBeMissing) {
  const Host host = inspect();
  EXPECT_EQ(host.name, "CPU");
  EXPECT_GE(host.threads, 1);
  EXPECT_GT(host.memory_bytes, 0);
  EXPECT_GT(host.thread_cache_bytes, 0);
}

TEST_F(HostFiles, GiveTheNameAndTheCaches) {
  write("proc/cpuinfo", "processor\t: 0\nmodel\t\t: 143\nmodel name\t: Some CPU @ 2.00GHz  ");
  const std::string cache = "sys/devices/system/cpu/cpu0/cache/index";
  write(cache + "0/level", "1");
  write(cache + "0/size", "48K");
  write(cache + "1/level", "2");
  write(cache + "1/size", "2048K");
  write(cache + "1/shared_cpu_map", "0100,00000000,00000001");
  write(cache + "2/level", "3");
  write(cache + "2/size", "107520K");
  const Host host = inspect();
  EXPECT_EQ(host.name, "Some CPU @ 2.00GHz");
  EXPECT_EQ(host.thread_cache_bytes, 1 << 20);
  EXPECT_EQ(host.last_cache_bytes, 107520 << 10);
}

TEST_F(HostFiles, ApplyTheLimitsOfAnAncestorGroup) {
  write("proc/self/cgroup", "0::/outer/inner");
  write("sys/fs/cgroup/outer/cpu.max", "50000 100000");
  write("sys/fs/cgroup/outer/memory.max", "1000000");
  write("sys/fs/cgroup/outer/inner/cpu.max", "max 100000");
  write("sys/fs/cgroup/outer/inner/memory.max", "max");
  EXPECT_EQ(inspect().threads, 1);
  EXPECT_EQ(inspect().memory_bytes, 1000000);
}

TEST_F(HostFiles, ApplyVersionOneLimitsFromInsideAContainer) {
  const Host unlimited = inspect();
  write("proc/self/cgroup", "5:memory:/docker/abc\n4:cpu,cpuacct:/docker/abc");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712");
  EXPECT_EQ(inspect().threads, unlimited.threads);
  EXPECT_EQ(inspect().memory_bytes, unlimited.memory_bytes);
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "100000");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "4096");
  EXPECT_EQ(inspect().threads, 1);
  EXPECT_EQ(inspect().memory_bytes, 4096);
}

}  // namespace
}  // namespace tenslet::runtime
