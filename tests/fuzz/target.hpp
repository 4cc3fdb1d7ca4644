// What is fuzzed. libFuzzer drives these targets under `./dev fuzz`, and fuzz_test.cpp in every run
// of the tests.
#pragma once

#include <functional>
#include <random>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "io/scratch.hpp"

namespace tenslet::fuzz {

using Strings = std::vector<std::string>;

/// An input is the contents of a target's files, in their order, with this between them. An empty
/// one is absent.
inline constexpr std::string_view separator = "\n=====\n";

std::string joined(const Strings& contents);

/// Changes one JSON value or key to an awkward one. Changing bytes seldom leaves JSON valid.
std::string mutate_json(std::string input, std::minstd_rand& random);

/// Puts one of the input's words, or an awkward one, in the place of another.
std::string mutate_words(std::string input, std::minstd_rand& random);

/// Writes an awkward number over some bytes, most often in the header, where sizes and rates are.
std::string mutate_number(std::string input, std::minstd_rand& random);

struct Target {
  const char* name;
  Strings files;
  /// Writes whatever else the folder needs, and returns inputs that `read` accepts.
  std::function<Strings(const testing::Scratch&)> prepare;
  /// May throw FileError or UnsupportedError. Anything else is a fault.
  std::function<void(const std::filesystem::path& folder)> read;
  std::string (*mutate)(std::string, std::minstd_rand&) = mutate_json;
};

/// Safetensors and its index.
std::vector<Target> weight_targets();
/// Tokenizers' files, and the text that they encode.
std::vector<Target> tokenizer_targets();
/// Whole models, whose configuration varies.
std::vector<Target> model_targets();
/// A model and its tokenizer in one GGUF file.
std::vector<Target> gguf_targets();
/// The bodies of requests to the server.
std::vector<Target> request_targets();
/// Data sets, adapters, a Trainer's checkpoints, and NumPy's arrays.
std::vector<Target> training_targets();
/// One node of an ONNX graph, which is run.
std::vector<Target> onnx_operator_targets();
/// An ONNX model and its external weights.
std::vector<Target> onnx_targets();
/// Pictures, with their EXIF data.
std::vector<Target> picture_targets();
/// Audio, with its mixing of channels and its resampling.
std::vector<Target> recording_targets();
/// Those that this program was built with.
std::vector<Target> all_targets();

inline void expect(bool holds, const char* promise) {
  if (!holds) throw std::logic_error(promise);
}

/// A target, and the folder that it works in.
class Runner {
 public:
  explicit Runner(Target target);

  const Strings& seeds() const { return seeds_; }
  const Target& target() const { return target_; }

  /// Returns why the input was refused, or nothing if it was accepted. Throws at a fault.
  std::string run(std::string_view input);

 private:
  Target target_;
  testing::Scratch folder_;
  Strings seeds_;
  /// What the files hold now.
  Strings written_;
};

}  // namespace tenslet::fuzz
