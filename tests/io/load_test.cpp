#include <sys/stat.h>

#include <random>

#include <tenslet/io.hpp>

#include "io/scratch.hpp"

namespace tenslet::testing {
namespace {

using namespace std::string_literals;

std::string length_prefix(std::uint64_t length) {
  return {reinterpret_cast<const char*>(&length), sizeof length};
}

std::string file_of(const std::string& header, const std::string& data = "") {
  return length_prefix(header.size()) + header + data;
}

std::string entry(const std::string& name, const std::string& dtype, const std::string& shape,
                  const std::string& offsets) {
  return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" +
         offsets + "}";
}

std::string one_tensor(const std::string& dtype, const std::string& shape,
                       const std::string& offsets, const std::string& data = "") {
  return file_of("{" + entry("a", dtype, shape, offsets) + "}", data);
}

class Load : public ::testing::Test {
 protected:
  void expect_refused(const std::string& bytes, const std::string& cause) {
    const fs::path path = folder.write("bad.safetensors", bytes);
    const std::string message = message_of<FileError>([&] { load(path, "cpu"); });
    EXPECT_TRUE(contains(message, path));
    EXPECT_TRUE(contains(message, cause));
  }

  void write_shard(const std::string& file, const std::string& name, const std::string& byte) {
    folder.write(file, file_of("{" + entry(name, "U8", "[]", "[0,1]") + "}", byte));
  }

  fs::path write_index(const std::string& weight_map) {
    return folder.write("model/index.json",
                        R"({"metadata":{"total_size":2},"weight_map":)" + weight_map + "}");
  }

  std::string index_error(const std::string& weight_map) {
    return message_of<FileError>([&] { load(write_index(weight_map), "cpu"); });
  }

  Scratch folder;
};

TEST_F(Load, ReadsWhatOtherWritersMayWrite) {
  // Out of order, unaligned, padded, with an unknown field, an empty tensor and null metadata.
  const std::string header = "{" + entry("wide", "I32", "[2]", "[1,9]") + "," +
                             entry("none", "F32", "[3,0]", "[1,1]") +
                             R"(,"__metadata__":null,"byte":{"dtype":"I8","shape":[],)" +
                             R"("data_offsets":[0,1],"note":{"a":[1]}}}   )";
  const fs::path path = folder.write("a.SAFETENSORS", file_of(header, "\xFF\1\0\0\0\0\1\0\0"s));
  const Stats before = stats("cpu");
  const NamedTensors tensors = load(path, "cpu");
  EXPECT_LE(stats("cpu").uploads - before.uploads, 3);
  EXPECT_EQ(tensors.at("wide").to_vector<std::int32_t>(), (std::vector{1, 256}));
  EXPECT_EQ(tensors.at("byte").item<std::int8_t>(), -1);
  EXPECT_EQ(tensors.at("none").shape(), (Shape{3, 0}));
  EXPECT_TRUE(load_metadata(path).empty());
}

TEST_F(Load, LengthThatLooksLikeAnotherFormatIsStillALength) {
  for (const std::size_t length : {0x7B, 0x280, 0x213C}) {
    std::string header = "{}";
    header.resize(length, ' ');
    EXPECT_TRUE(load(folder.write("a", file_of(header)), "cpu").empty());
  }
}

TEST_F(Load, AnyByteButZeroIsTrue) {
  const Tensor flags =
      load(folder.write("a", one_tensor("BOOL", "[3]", "[0,3]", "\0\2\xFF"s)), "cpu")["a"];
  std::string bytes(3, '?');
  flags.read(std::as_writable_bytes(std::span(bytes)));
  EXPECT_EQ(bytes, "\0\1\1"s);
}

TEST_F(Load, NamesWhatElseAFileIs) {
  expect_refused("", "is empty");
  expect_refused("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS");
  expect_refused("PK\3\4\0\0\x08\x08 archive/data.pkl"s, "pickle");
  expect_refused("\x80\2\x8A\x0A\x6C\xFC\x9C\x46\xF9 j"s, "pickle");
  expect_refused("GGUF\3\0\0\0\1\0\0\0"s, "GGUF");
  expect_refused("\xFF\xFE{\0\r\0\n\0}\0"s, "UTF-16");
  expect_refused("<!doctype html><html>", "web page");
  expect_refused(R"({"hidden_size": 4})", "no weight_map");
}

TEST_F(Load, RefusesWhatIsNotAFile) {
  const auto error = [](const fs::path& path) {
    return message_of<FileError>([&] { load(path, "cpu"); });
  };
  EXPECT_TRUE(contains(error(folder / "absent"), "No such file"));
  EXPECT_TRUE(contains(error(folder.path()), "folder"));
  ASSERT_EQ(::mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_TRUE(contains(error(folder / "pipe"), "not a regular file"));
}

TEST_F(Load, FindsTruncationAtEveryByte) {
  const std::string whole = one_tensor("I16", "[2]", "[0,4]", "abcd");
  for (std::size_t size = 1; size < whole.size(); ++size) {
    expect_refused(whole.substr(0, size), "truncated");
  }
}

TEST_F(Load, HoldsToItsLimits) {
  expect_refused(length_prefix(max_header_bytes + 1) + "{}", "limit of 100000000");
  expect_refused(length_prefix(~std::uint64_t{0}) + "{}", "limit of 100000000");
  expect_refused(file_of(R"({"a":)" + std::string(1'000'000, '[')), "limit of 16");
  expect_refused(one_tensor("U8", "[1,1,1,1,1,1,1,1,1,1,1]", "[0,1]", "a"), "limit of 10");
}

TEST_F(Load, HoldsToItsLimitsOnEntriesAndValues) {
  std::string notes;
  std::string axes;
  for (int at = 0; at < 1'000'000; ++at) notes += '"' + std::to_string(at) + R"(":"",)";
  for (int at = 0; at < 100'000; ++at) axes += "1,";
  expect_refused(file_of(R"({"__metadata__":{)" + notes + R"("a":""}})"), "of 1000000 entries");
  expect_refused(one_tensor("U8", "[" + axes + "1]", "[0,1]", "a"), "of 100000 values");
  EXPECT_TRUE(contains(index_error(R"({"a":")" + axes + R"("})"), "not a file inside"));
}

TEST_F(Load, ShowsOnlyTheStartOfALongName) {
  const fs::path path = folder.write("a", file_of("{\"" + std::string(100'000, 'a') + "\":0}"));
  EXPECT_LT(message_of<FileError>([&] { load(path, "cpu"); }).size(), 500U);
}

TEST_F(Load, TellsMetadataFromWhatHasItsName) {
  const std::string header = "{\n\t\r\n" + entry("", "U8", "[]", "[0,1]") +
                             R"(,"__metadata__":{"__metadata__":{"a":[1,{}]},"":"b"},)" +
                             entry("metadata", "U8", "[0]", "[1,1]") + "}";
  const fs::path path = folder.write("a", file_of(header, "a"));
  EXPECT_EQ(load(path, "cpu").size(), 2U);
  EXPECT_EQ(load_metadata(path), (Metadata{{"", "b"}, {"__metadata__", R"({"a":[1,{}]})"}}));
  expect_refused(file_of(R"({"__metadata__":{"a":"","a":""}})"), "'a' appears twice");
  expect_refused(file_of(R"({"a":{"shape":[],"shape":[]}})"), "'shape' appears twice");
  expect_refused(file_of("{\n\"a\nb\":0}"), "not valid");
}

TEST_F(Load, RefusesBadHeaders) {
  expect_refused(file_of(R"({"a\u0000": {}})"), "has no dtype");
  const std::string a = entry("a", "U8", "[2]", "[0,2]");
  expect_refused(file_of("{" + a + "," + a + "}", "ab"), "'a' appears twice");
  expect_refused(file_of("{" + a + "," + entry("b", "U8", "[2]", "[1,3]") + "}", "abc"),
                 "overlaps");
  expect_refused(file_of("{" + a + "," + entry("b", "U8", "[1]", "[3,4]") + "}", "abcd"), "gap");
  expect_refused(file_of("{" + a + "}", "abc"), "1 bytes after");
  expect_refused(file_of("{" + a, "ab"), "not valid");
  expect_refused(file_of("{\"\xFF\":1}"), "not valid");
  expect_refused(file_of("[]"), "not an object");
  expect_refused(file_of(R"({"a":7})"), "no dtype");
  expect_refused(file_of(R"({"__metadata__":[]})"), "metadata");
  expect_refused(one_tensor("C64", "[1]", "[0,8]", "abcdefgh"), "dtype C64");
  expect_refused(one_tensor("F32", "[2]", "[0,4]", "abcd"), "needs 8 bytes");
  expect_refused(one_tensor("U8", "[-1]", "[0,0]"), "shape");
  expect_refused(one_tensor("U8", "[1.0]", "[0,1]", "a"), "shape");
  expect_refused(one_tensor("U8", "[0]", "[1,0]"), "data_offsets");
  expect_refused(one_tensor("U8", "[1]", "[0,18446744073709551615]"), "data_offsets");
  expect_refused(one_tensor("F32", "[4611686018427387904]", "[0,0]"), "overflows");
  expect_refused(one_tensor("U8", "[0,4294967296,4294967296]", "[0,0]"), "overflows");
}

TEST_F(Load, DamageGivesAFileErrorOrATensor) {
  const std::string whole = one_tensor("I16", "[2,1]", "[0,4]", "abcd");
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < 500; ++trial) {
    std::string damaged = whole;
    damaged[random() % damaged.size()] = static_cast<char>(random());
    try {
      EXPECT_EQ(load(folder.write("a", damaged), "cpu").size(), 1U);
    } catch (const FileError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 400);
}

TEST_F(Load, ReadsShardsThroughLinksAndSubfolders) {
  write_shard("model/parts/1", "a", "\1");
  write_shard("blobs/2", "b", "\2");
  fs::create_symlink("../blobs/2", folder / "model/2");
  const fs::path index = write_index(R"({"a":"parts/1","b":"./2"})");
  const NamedTensors tensors = load(index, "cpu");
  EXPECT_EQ(tensors.at("a").item<std::uint8_t>(), 1);
  EXPECT_EQ(tensors.at("b").item<std::uint8_t>(), 2);
  EXPECT_EQ(load_metadata(index), (Metadata{{"total_size", "2"}}));

  const fs::path windows = folder.write("model/INDEX.JSON", "\xEF\xBB\xBF\r\n" + read_file(index));
  EXPECT_EQ(load(windows, "cpu").size(), 2U);
}

TEST_F(Load, IndexDecidesBetweenCopiesOfATensor) {
  const std::string both =
      "{" + entry("a", "U8", "[]", "[0,1]") + "," + entry("b", "U8", "[]", "[1,2]") + "}";
  folder.write("model/1", file_of(both, "\1\2"));
  folder.write("model/2", file_of(both, "\3\4"));
  const NamedTensors tensors = load(write_index(R"({"a":"2","b":"1"})"), "cpu");
  EXPECT_EQ(tensors.at("a").item<std::uint8_t>(), 3);
  EXPECT_EQ(tensors.at("b").item<std::uint8_t>(), 2);
}

TEST_F(Load, ChecksEveryShardBeforeUploading) {
  write_shard("model/1", "a", "\1");
  write_shard("model/cut", "b", "");
  const Stats before = stats("cpu");
  EXPECT_TRUE(contains(index_error(R"({"a":"1","b":"gone"})"), "shard gone is missing"));
  EXPECT_TRUE(contains(index_error(R"({"a":"1","b":"cut"})"), "cut: is truncated"));
  EXPECT_TRUE(contains(index_error(R"({"a":"1","b":"1"})"), "does not hold tensor 'b'"));
  EXPECT_EQ(stats("cpu").uploads, before.uploads);
}

TEST_F(Load, ShardsStayInsideTheFolder) {
  write_shard("outside", "a", "\1");
  for (const std::string& name :
       {"../outside"s, "x/../../outside"s, (folder / "outside").string(), ""s, "a\\u0000b"s}) {
    EXPECT_TRUE(contains(index_error(R"({"a":")" + name + R"("})"), "inside the index's folder"));
  }
}

}  // namespace
}  // namespace tenslet::testing
