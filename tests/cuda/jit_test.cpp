// Compiling, and the disk cache.
#include <sys/stat.h>

#include <chrono>
#include <fstream>
#include <sstream>
#include <thread>

#include <tenslet/sha256.hpp>

#include "cuda/rig.hpp"

namespace tenslet::cuda {
namespace {

namespace fs = std::filesystem;

std::string read_file(const fs::path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

std::vector<fs::path> files_in(const fs::path& folder) {
  return {fs::directory_iterator(folder), fs::directory_iterator()};
}

class Cache : public HostTest {
 protected:
  const std::string value = std::string("machine\0code", 12);
};

TEST_F(Cache, AnyDamageIsAMiss) {
  const DiskCache cache(folder);
  cache.store("key", value);
  ASSERT_EQ(cache.load("key"), value);
  const std::string entry = read_file(folder / "key");

  const auto load_from = [&](const std::string& bytes) {
    std::ofstream(folder / "key", std::ios::binary) << bytes;
    return cache.load("key");
  };
  for (std::size_t at = 0; at < entry.size(); ++at) {
    EXPECT_FALSE(load_from(entry.substr(0, at))) << "cut at " << at;
    std::string flipped = entry;
    flipped[at] ^= 1;
    EXPECT_FALSE(load_from(flipped)) << "flipped at " << at;
  }
  EXPECT_FALSE(load_from(entry + "more"));
  cache.store("key", value);
  EXPECT_EQ(cache.load("key"), value);
}

TEST_F(Cache, AnEntryUnderAnotherNameIsAMiss) {
  const DiskCache cache(folder);
  cache.store("key", value);
  fs::rename(folder / "key", folder / "other");
  EXPECT_FALSE(cache.load("other"));
}

TEST_F(Cache, WhatIsNotAFileIsAMissAndLeavesNoDraft) {
  const DiskCache cache(folder);
  fs::create_directories(folder / "folder/inside");
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  cache.store("folder", value);
  EXPECT_FALSE(cache.load("folder"));
  EXPECT_FALSE(cache.load("pipe"));
  EXPECT_EQ(files_in(folder).size(), 2);
}

TEST_F(Cache, AFolderThatCannotBeWrittenKeepsNothing) {
  // Permissions would not stop root, but a file in the folder's place stops everyone.
  std::ofstream(folder / "file") << "in the way";
  for (const DiskCache& cache : {DiskCache(folder / "file/cache"), DiskCache("")}) {
    cache.store("key", value);
    EXPECT_FALSE(cache.load("key"));
  }
}

TEST_F(Cache, ReadersNeverSeeAWritersHalf) {
  const std::string large(100'000, 'x');
  DiskCache(folder).store("key", large);
  {
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int round = 0; round < 10; ++round) {
          DiskCache(folder).store("key", large);
          EXPECT_TRUE(DiskCache(folder).load("key") == large);
        }
      });
    }
  }
  EXPECT_EQ(files_in(folder).size(), 1);
}

TEST_F(Cache, KeepsToItsSizeByEvictingWhatWasLeastRecentlyUsed) {
  constexpr std::int64_t capacity = 32'000;
  const auto key = [](int number) { return sha256(std::to_string(number)); };
  const auto age = [&](const fs::path& file, int hours) {
    fs::last_write_time(file, fs::file_time_type::clock::now() - std::chrono::hours(hours));
  };
  const fs::path foreign = folder / "notes.txt";
  const fs::path abandoned = folder / (key(-1) + ".0123.draft");
  for (const fs::path& file : {foreign, abandoned}) {
    std::ofstream(file) << "x";
    age(file, 1000);
  }

  const DiskCache cache(folder, capacity);
  for (int number = 0; number < 100; ++number) {
    cache.store(key(number), std::string(936, 'x'));
    age(folder / key(number), 100 - number);
    EXPECT_TRUE(cache.load(key(0)));
    std::uintmax_t bytes = 0;
    for (const fs::path& file : files_in(folder))
      bytes += file != foreign ? fs::file_size(file) : 0;
    ASSERT_LE(bytes, capacity);
  }
  EXPECT_FALSE(cache.load(key(1)));
  EXPECT_TRUE(cache.load(key(75)));
  EXPECT_FALSE(fs::exists(abandoned));
  EXPECT_TRUE(fs::exists(foreign));
}

class Build : public HostTest {
 protected:
  Binary build(int architecture = 80) {
    const Nvrtc nvrtc = Nvrtc::find(configuration.compilers, CUDA_VERSION, architecture);
    return Compiler(nvrtc, architecture, configuration, headers).build("fill", source);
  }

  std::vector<Header> headers{
      {"outer.cuh", "#pragma once\n#include \"inner.cuh\"\n"},
      {"inner.cuh", "#pragma once\n#include \"outer.cuh\"\n#define VALUE 1"},
      {"unused.cuh", ""}};
  std::string source = "#include \"outer.cuh\"\n__global__ void fill(int* out) { *out = VALUE; }";
};

TEST_F(Build, TheSecondComesFromTheCache) {
  const Binary first = build();
  const Binary second = build();
  EXPECT_FALSE(first.cached);
  EXPECT_TRUE(second.cached);
  EXPECT_TRUE(first.cubin.starts_with("\177ELF"));
  EXPECT_TRUE(first.cubin == second.cubin);
}

TEST_F(Build, AllThatCanChangeTheCodeChangesTheKey) {
  const std::string first = build().cubin;
  headers[2].text = "#define OTHER 2";
  EXPECT_TRUE(build().cached);

  headers[1].text = "#define VALUE 2";
  EXPECT_FALSE(build().cubin == first);
  EXPECT_FALSE(build(75).cached);
  source += "\n";
  EXPECT_FALSE(build().cached);
  configuration.checked = true;
  EXPECT_FALSE(build().cached);
}

TEST_F(Build, ADamagedEntryIsBuiltAgainAndMended) {
  const std::string first = build().cubin;
  fs::resize_file(files_in(configuration.cache_folder).at(0), first.size() / 2);
  const Binary again = build();
  EXPECT_FALSE(again.cached);
  EXPECT_TRUE(again.cubin == first);
  EXPECT_TRUE(build().cached);
}

TEST_F(Build, AnErrorCarriesTheCompilersLog) {
  source = "#ifdef TENSLET_CHECKED\n#error checks are on\n#endif\n" + source;
  EXPECT_NO_THROW(build());
  configuration.checked = true;
  EXPECT_TRUE(mentions(message_of<DeviceError>([&] { build(); }), "checks are on"));
}

TEST_F(Build, ADumpHasSourceCubinAndLogEvenIfTheKernelIsCached) {
  const std::string cubin = build().cubin;
  configuration.dump_folder = folder / "dump";
  build();
  const std::vector<fs::path> files = files_in(configuration.dump_folder);
  ASSERT_EQ(files.size(), 3);
  fs::path file = files[0];
  EXPECT_EQ(read_file(file.replace_extension(".cu")), source);
  EXPECT_TRUE(read_file(file.replace_extension(".cubin")) == cubin);
  EXPECT_TRUE(mentions(read_file(file.replace_extension(".log")), "0 bytes spill stores"));

  configuration.dump_folder = file / "below";
  EXPECT_THROW(build(), FileError);
}

}  // namespace
}  // namespace tenslet::cuda
