#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <random>

#include <tenslet/io.hpp>

#include "io/scratch.hpp"

namespace tenslet::testing {
namespace {

std::vector<std::byte> bytes_of(const Tensor& tensor) {
  std::vector<std::byte> bytes(tensor.numel() * size_of(tensor.dtype()));
  tensor.read(bytes);
  return bytes;
}

NamedTensors numbers(std::size_t count) {
  return {{"a", tensor(std::vector<float>(count, 1), {}, "cpu")}};
}

class Save : public ::testing::Test {
 protected:
  std::ptrdiff_t file_count() const {
    return std::distance(fs::directory_iterator(folder.path()), {});
  }

  Scratch folder;
  fs::path path = folder / "a.safetensors";
};

TEST_F(Save, ATransactionReplacesAllItsFilesOrNone) {
  save(path, numbers(2));
  const fs::path note = folder.write("note", "old");
  const auto replace = [&](std::size_t made) {
    FileTransaction transaction;
    transaction.write(note, "new");
    transaction.save(path, {{"a", {float32, {3}}}},
                     [&](const std::string& name) { return numbers(made).at(name); });
    transaction.commit();
  };
  EXPECT_TRUE(contains(message_of<ArgumentError>([&] { replace(4); }), "was to be float32 [3]"));
  EXPECT_EQ(read_file(note), "old");
  EXPECT_EQ(file_count(), 2);
  replace(3);
  EXPECT_EQ(read_file(note), "new");
  EXPECT_EQ(load(path).at("a").numel(), 3);
}

TEST_F(Save, AReaderUploadsOnlyWhatItIsAskedFor) {
  save(path, {{"a", numbers(2).at("a")}, {"b", numbers(3).at("a")}});
  const std::int64_t before = stats("cpu").uploads;
  SafetensorsReader reader(path);
  EXPECT_EQ(reader.tensors().at("a").shape, Shape{2});
  EXPECT_EQ(reader.read("b", "cpu").to_vector<float>(), std::vector<float>(3, 1));
  EXPECT_EQ(stats("cpu").uploads, before + 1);
  EXPECT_THROW(reader.read("c"), FileError);
}

TEST_F(Save, EveryDTypeComesBackBitForBitOnEveryDevice) {
  std::mt19937 random(1);
  for (const Device device : devices()) {
    NamedTensors tensors;
    for (int number = 0; number <= static_cast<int>(float8_e5m2); ++number) {
      const auto dtype = static_cast<DType>(number);
      std::vector<std::byte> bytes(15 * size_of(dtype));
      for (std::byte& byte : bytes) byte = std::byte(random() % (dtype == bool_ ? 2 : 256));
      tensors[std::string(to_string(dtype))] = from_bytes(bytes, {3, 5}, dtype, device);
    }
    const Stats before = stats(device);
    save(path, tensors);
    const NamedTensors loaded = load(path, device);
    EXPECT_EQ(stats(device).downloads - before.downloads, std::ssize(tensors));
    EXPECT_EQ(stats(device).uploads - before.uploads, std::ssize(tensors));

    ASSERT_EQ(loaded.size(), tensors.size());
    for (const auto& [name, tensor] : tensors) {
      EXPECT_EQ(loaded.at(name).dtype(), tensor.dtype());
      EXPECT_EQ(loaded.at(name).shape(), tensor.shape());
      EXPECT_EQ(loaded.at(name).device(), device);
      EXPECT_EQ(bytes_of(loaded.at(name)), bytes_of(tensor)) << name;
    }
  }
}

TEST_F(Save, ViewsScalarsAndEmptyTensors) {
  const Tensor x = tensor<float>({1, 2, 3, 4, 5, 6}, Shape{2, 3}, "cpu");
  save(path, {{"T", x.T()}, {"one", x.select(0, 1).select(0, 2)}, {"none", x.slice(0, 2)}});
  const NamedTensors loaded = load(path, "cpu");
  EXPECT_EQ(loaded.at("T").to_vector<float>(), (std::vector<float>{1, 4, 2, 5, 3, 6}));
  EXPECT_EQ(loaded.at("one").rank(), 0);
  EXPECT_EQ(loaded.at("one").item(), 6);
  EXPECT_EQ(loaded.at("none").shape(), (Shape{0, 3}));

  save(path, {});
  EXPECT_TRUE(load(path, "cpu").empty());
}

TEST_F(Save, NamesAndMetadataStayText) {
  const std::string odd = "\"},\n\\ 名前\x01";
  save(path, {{odd, numbers(1)["a"]}}, {{odd, odd}, {"", ""}});
  EXPECT_TRUE(load(path, "cpu").contains(odd));
  EXPECT_EQ(load_metadata(path), (Metadata{{odd, odd}, {"", ""}}));
}

TEST_F(Save, BadArgumentsLeaveTheOldFile) {
  folder.write(path, "old");
  const Tensor x = numbers(1)["a"];
  EXPECT_THROW(save(path, {{"a", Tensor()}}), ArgumentError);
  EXPECT_THROW(save(path, {{"__metadata__", x}}), ArgumentError);
  EXPECT_THROW(save(path, {{"\xFF", x}}), ArgumentError);
  EXPECT_THROW(save(path, {{"a", x}}, {{"key", "\xFF"}}), ArgumentError);
  EXPECT_EQ(read_file(path), "old");
  EXPECT_EQ(file_count(), 1);
}

TEST_F(Save, FullDiskLeavesTheOldFileAndNoOther) {
  folder.write(path, "old");
  rlimit unlimited{};
  ASSERT_EQ(::getrlimit(RLIMIT_FSIZE, &unlimited), 0);
  const rlimit small{1000, unlimited.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  ASSERT_EQ(::setrlimit(RLIMIT_FSIZE, &small), 0);
  const std::string message = message_of<FileError>([&] { save(path, numbers(1000)); });
  ::setrlimit(RLIMIT_FSIZE, &unlimited);
  std::signal(SIGXFSZ, handler);

  EXPECT_TRUE(contains(message, path));
  EXPECT_EQ(read_file(path), "old");
  EXPECT_EQ(file_count(), 1);
}

TEST_F(Save, KeepsPermissions) {
  const fs::path plain = folder.write("plain", "");
  save(path, numbers(1));
  EXPECT_EQ(fs::status(path).permissions(), fs::status(plain).permissions());
  for (const fs::perms mode : {fs::perms(0600), fs::perms(0666)}) {
    fs::permissions(path, mode);
    save(path, numbers(1));
    EXPECT_EQ(fs::status(path).permissions(), mode);
  }
}

TEST_F(Save, RespectsAReadOnlyFile) {
  if (::geteuid() == 0) GTEST_SKIP() << "no file is read-only to root";
  fs::permissions(folder.write(path, "old"), fs::perms(0444));
  EXPECT_THROW(save(path, numbers(1)), FileError);
  EXPECT_EQ(read_file(path), "old");
}

TEST_F(Save, WritesThroughLinks) {
  fs::create_directory(folder / "links");
  fs::create_symlink("../a.safetensors", folder / "links/inner");
  fs::create_symlink("links/inner", folder / "outer");
  // The first time, the links dangle.
  for (const std::int64_t count : {2, 3}) {
    save(folder / "outer", numbers(count));
    EXPECT_TRUE(fs::is_symlink(folder / "outer"));
    EXPECT_EQ(load(path, "cpu").at("a").numel(), count);
  }
}

TEST_F(Save, RefusesMoreEntriesThanCouldBeLoaded) {
  Metadata notes;
  for (int at = 0; at <= 1'000'000; ++at) notes[std::to_string(at)];
  EXPECT_TRUE(contains(message_of<ArgumentError>([&] { save(path, {}, notes); }), "of 1000000"));
}

TEST_F(Save, RefusesWhatCannotBeAFile) {
  fs::create_symlink("loop", folder / "loop");
  for (const fs::path& target : {folder.path(), folder / "absent/a", folder / "loop", fs::path()}) {
    EXPECT_THROW(save(target, numbers(1)), FileError) << target;
  }
  EXPECT_EQ(file_count(), 1);
}

}  // namespace
}  // namespace tenslet::testing
