// A save is killed, or finds no room.
#include <sys/resource.h>

#include <chrono>
#include <random>
#include <thread>

#include "embedding/child.hpp"
#include "embedding/trainer.hpp"
#include "io/scratch.hpp"

namespace tenslet::testing {
namespace {

constexpr std::size_t count = 50'000;

NamedTensors version(int number) {
  const Tensor values = tensor(std::vector<int>(count, number), {}, "cpu");
  return {{"first", values}, {"second", values}};
}

/// Takes a path, and how many times to save there.
const Role save_often("save_often", [](const Strings& arguments) {
  version(0);
  std::puts("ready");
  std::fflush(stdout);
  for (int number = 1; number <= std::stoi(arguments[1]); ++number) {
    save(arguments[0], version(number));
  }
});

/// The signal for a file that is too large is left as it is, to end the process.
const Role save_within("save_within", [](const Strings& arguments) {
  const rlimit limit{std::stoul(arguments[1]), std::stoul(arguments[1])};
  ::setrlimit(RLIMIT_FSIZE, &limit);
  try {
    save(arguments[0], version(1));
  } catch (const FileError& error) {
    std::puts(error.what());
  }
});

class SaveFaults : public ::testing::Test {
 protected:
  SaveFaults() { save(path, version(0)); }

  /// The number of the version that the file holds whole, or -1.
  int saved_version() const {
    const NamedTensors loaded = load(path, "cpu");
    const std::vector<int> first = loaded.at("first").to_vector<int>();
    const bool is_whole =
        first == std::vector(count, first[0]) && first == loaded.at("second").to_vector<int>();
    return is_whole ? first[0] : -1;
  }

  std::ptrdiff_t file_count() const {
    return std::distance(fs::directory_iterator(folder.path()), {});
  }

  Scratch folder;
  fs::path path = folder / "a.safetensors";
};

TEST_F(SaveFaults, AKilledSaveLeavesAWholeFileAndNothingPilesUp) {
  std::mt19937 random(1);
  int interrupted = 0;
  for (int round = 0; round < (is_thorough() ? 500 : 30) || interrupted == 0; ++round) {
    Child child(save_often, {path, "1000000"});
    ASSERT_EQ(child.read_line(), "ready\n");
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 10'000));
    child.kill();
    ASSERT_EQ(child.finish(), "signal 9");
    ASSERT_GE(saved_version(), 0);
    ASSERT_LE(file_count(), 2);
    interrupted += file_count() == 2 ? 1 : 0;
  }
  RecordProperty("interrupted", interrupted);
  EXPECT_EQ(Child(save_often, {path, "1"}).finish(), "ready\n");
  EXPECT_EQ(file_count(), 1);
}

TEST_F(SaveFaults, TidyingSparesOtherSaves) {
  Child steady(save_often, {path, "1000000"});
  ASSERT_EQ(steady.read_line(), "ready\n");
  for (int round = 0; round < 10; ++round) {
    ASSERT_EQ(Child(save_often, {path, "1"}).finish(), "ready\n");
    ASSERT_GE(saved_version(), 0);
  }
  steady.kill();
  EXPECT_EQ(steady.finish(), "signal 9");
}

TEST_F(SaveFaults, TidyingSparesUsersFilesAndAnotherMachinesUntilTheyAreOld) {
  const auto long_ago = fs::file_time_type::clock::now() - std::chrono::hours(2);
  const fs::path recent = folder.write(".tenslet-elsewhere-1.tmp", "");
  const fs::path old = folder.write(".tenslet-elsewhere-2.tmp", "");
  const fs::path users = folder.write("mine.tmp", "");
  for (const fs::path& file : {old, users}) fs::last_write_time(file, long_ago);
  ASSERT_EQ(Child(save_often, {path, "1"}).finish(), "ready\n");
  EXPECT_TRUE(fs::exists(recent) && fs::exists(users));
  EXPECT_FALSE(fs::exists(old));
}

TEST_F(SaveFaults, ALimitOnFilesIsAnErrorAtAnySize) {
  const std::uintmax_t size = fs::file_size(path);
  for (const std::uintmax_t limit : {std::uintmax_t{0}, std::uintmax_t{20}, size / 2, size - 1}) {
    EXPECT_EQ(Child(save_within, {path, std::to_string(limit)}).finish(),
              path.string() + ": cannot write it: File too large\n");
    EXPECT_EQ(saved_version(), 0);
    EXPECT_EQ(file_count(), 1);
  }
  EXPECT_EQ(Child(save_within, {path, std::to_string(size)}).finish(), "");
  EXPECT_EQ(saved_version(), 1);
}

}  // namespace
}  // namespace tenslet::testing
