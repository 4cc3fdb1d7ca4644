#include <tenslet/io.hpp>

#include "fuzz/target.hpp"

#ifdef TENSLET_FUZZ_COVERAGE
#include "io/header.hpp"
#endif

namespace tenslet::fuzz {
namespace {

namespace fs = std::filesystem;
using testing::read_file;
using testing::Scratch;

constexpr std::size_t length_bytes = 8;

Tensor some_tensor(const Shape& shape, DType dtype) {
  std::size_t bytes = size_of(dtype);
  for (const std::int64_t size : shape) bytes *= size;
  return from_bytes(std::vector(bytes, std::byte{1}), shape, dtype, "cpu");
}

Strings safetensors_seeds(const Scratch& folder) {
  Strings seeds;
  for (const DType dtype : {float32, bfloat16, bool_, int64, uint16, float8_e4m3}) {
    save(folder / "whole",
         {{"a", some_tensor({2, 3}, dtype)},
          {"empty", some_tensor({0, 5}, dtype)},
          {"scalar", some_tensor({}, uint8)}},
         {{"format", "pt"}});
    const std::string whole = read_file(folder / "whole");
    const std::size_t end = whole.find('\1', length_bytes);
    seeds.push_back(whole);
    seeds.push_back(
        joined({"", whole.substr(length_bytes, end - length_bytes), whole.substr(end)}));
  }
  return seeds;
}

NamedTensors load_file(const fs::path& path) {
#ifdef TENSLET_FUZZ_COVERAGE
  // `load` calls the core library's parser, and only this program's copy of that has coverage.
  const io::InputFile file(path);
  if (io::is_index(file)) {
    io::read_index(file);
  } else {
    io::read_header(file);
  }
#endif
  return load(path, "cpu");
}

/// A header may come apart from its length, so that a change to it can leave the file valid.
void read_safetensors(const fs::path& folder) {
  fs::path path = folder / "whole";
  if (!fs::exists(path)) {
    path = folder / "assembled";
    fs::remove(path);
    const std::string header = read_file(folder / "header");
    const std::uint64_t length = header.size();
    std::ofstream(path, std::ios::binary)
        << std::string_view(reinterpret_cast<const char*>(&length), length_bytes) << header
        << read_file(folder / "data");
  }
  std::uintmax_t bytes = 0;
  for (const auto& entry : load_file(path)) {
    std::vector<std::byte> values(entry.second.numel() * size_of(entry.second.dtype()));
    entry.second.read(values);
    bytes += values.size();
  }
  expect(bytes < fs::file_size(path), "tensors hold no more than their file");
  load_metadata(path);
}

Strings index_seeds(const Scratch& folder) {
  const Tensor one = some_tensor({1}, uint8);
  fs::create_directories(folder / "model/a");
  save(folder / "model/one", {{"a", one}, {"b", one}});
  save(folder / "model/a/two", {{"b", one}, {"c", one}});
  save(folder / "outside", {{"a", one}, {"secret", one}});
  return {R"({"metadata": {"total_size": 3}, "weight_map": {"a": "one", "b": "a/two"}})",
          R"({"weight_map": {"a": "./one"}})"};
}

void read_index(const fs::path& folder) {
  const fs::path path = folder / "model/index.json";
  expect(!load_file(path).contains("secret"), "a shard lies inside the index's folder");
  load_metadata(path);
}

}  // namespace

std::vector<Target> weight_targets() {
  return {{"safetensors", {"whole", "header", "data"}, safetensors_seeds, read_safetensors},
          {"index", {"model/index.json"}, index_seeds, read_index}};
}

}  // namespace tenslet::fuzz
