#include "fuzz/target.hpp"

#include <algorithm>
#include <array>
#include <sstream>

#include <tenslet/device.hpp>
#include <tenslet/error.hpp>

namespace tenslet::fuzz {
namespace {

/// Where the JSON value or key that starts at `start` ends.
std::size_t end_of_value(std::string_view text, std::size_t start) {
  int depth = 0;
  bool in_string = false;
  for (std::size_t at = start; at < text.size(); ++at) {
    const char byte = text[at];
    if (byte == '"') in_string = !in_string;
    if (in_string) continue;
    if (byte == '[' || byte == '{') ++depth;
    if ((byte == ']' || byte == '}') && --depth < 0) return at;
    if ((byte == ',' || byte == ':') && depth == 0) return at;
  }
  return text.size();
}

}  // namespace

std::string joined(const Strings& contents) {
  std::string input;
  for (const std::string& file : contents) input.append(file).append(separator);
  return input;
}

std::vector<Target> all_targets() {
  std::vector<Target> targets;
  const auto add = [&](const std::vector<Target>& group) {
    targets.insert(targets.end(), group.begin(), group.end());
  };
#ifdef TENSLET_FUZZ_MODELS
  for (const auto& group : {weight_targets(), tokenizer_targets(), model_targets()}) add(group);
  for (const auto& group : {gguf_targets(), request_targets(), training_targets()}) add(group);
#endif
#ifdef TENSLET_FUZZ_ONNX
  for (const auto& group : {onnx_targets(), onnx_operator_targets()}) add(group);
#endif
#ifdef TENSLET_FUZZ_MEDIA
  for (const auto& group : {picture_targets(), recording_targets()}) add(group);
#endif
  return targets;
}

Runner::Runner(Target target)
    : target_(std::move(target)), seeds_(target_.prepare(folder_)), written_(target_.files.size()) {
  for (const std::string& file : target_.files) std::filesystem::remove(folder_ / file);
}

std::string Runner::run(std::string_view input) {
  for (std::size_t file = 0; file < written_.size(); ++file) {
    const std::string_view contents = input.substr(0, input.find(separator));
    input.remove_prefix(std::min(input.size(), contents.size() + separator.size()));
    if (contents == written_[file]) continue;
    written_[file] = contents;
    std::filesystem::remove(folder_ / target_.files[file]);
    if (!contents.empty()) folder_.write(target_.files[file], written_[file]);
  }

  reset_peak_bytes("cpu");
  std::string refusal;
  try {
    target_.read(folder_.path());
  } catch (const FileError& error) {
    refusal = error.what();
  } catch (const UnsupportedError& error) {
    refusal = error.what();
  }
  // libFuzzer's own cap sees only what comes from malloc.
  expect(stats("cpu").peak_bytes < 64'000'000, "small files make small tensors");
  return refusal;
}

std::string mutate_json(std::string input, std::minstd_rand& random) {
  // clang-format off
  static constexpr std::array awkward{
      "null", "true", "false", "0", "1", "2", "3", "-1", "0.5", "1e30", "1e-50", "255", "1024",
      "65536", "1000000000", "2147483647", "2147483648", "9223372036854775807",
      "18446744073709551615", "[]", "{}", "[0]", "[[]]", "[0,0]", R"("")", R"(" ")", R"(".")",
      R"("..")", R"("../outside")", R"("a/../../outside")", R"("\u0000")", R"("\u0301")",
      R"("\ud83d\ude00")"};
  // clang-format on
  const auto some_value = [&] {
    const std::size_t before = input.find_first_of(":,[{", random() % (input.size() + 1));
    const std::size_t start = before == std::string::npos ? input.size() : before + 1;
    return std::pair(start, end_of_value(input, start) - start);
  };
  const auto [start, length] = some_value();
  const auto [other_start, other_length] = some_value();
  const std::string other = input.substr(other_start, other_length);
  switch (random() % 4) {
    case 0:
      return input.replace(start, length, other);
    case 1:
      return input.insert(start, other + ",");
    default:
      return input.replace(start, length, awkward[random() % awkward.size()]);
  }
}

std::string mutate_words(std::string input, std::minstd_rand& random) {
  Strings words{"",  "-1", "9223372036854775807", "1e308", "none", "[]", "''", "ns", "loop",
                "(", "*"};
  std::istringstream stream(input);
  const std::size_t first = words.size();
  for (std::string word; stream >> word;) words.push_back(word);
  if (words.size() == first) return input;
  const std::string& old = words[first + random() % (words.size() - first)];
  return input.replace(input.find(old), old.size(), words[random() % words.size()]);
}

std::string mutate_number(std::string input, std::minstd_rand& random) {
  static constexpr auto awkward = std::to_array<std::uint64_t>(
      {0, 1, 2, 3, 8, 255, 999, 1000, 1024, 15'000, 65'500, 1'000'000, 3'999'999, 200'000'000,
       INT32_MAX, 1U << 31, std::uint64_t{1} << 62, INT64_MAX, UINT64_MAX});
  constexpr std::size_t header_bytes = 256;
  const std::size_t reach = random() % 4 == 0 ? input.size() : std::min(input.size(), header_bytes);
  const std::size_t start = random() % (reach + 1);
  const std::uint64_t number = awkward[random() % awkward.size()];
  std::string bytes(reinterpret_cast<const char*>(&number), std::size_t{1} << random() % 4);
  if (random() % 2 == 0) std::ranges::reverse(bytes);
  // A width and a height lie side by side, and do harm only together.
  if (random() % 4 == 0) bytes += bytes;
  return input.replace(start, bytes.size(), bytes);
}

}  // namespace tenslet::fuzz
