// What a subcommand tells main.cpp about itself. Only that file sees the argument parser.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <variant>
#include <vector>

#include <tenslet/device.hpp>
#include <tenslet/dtype.hpp>

namespace tenslet::cli {

inline constexpr int exit_success = 0;
inline constexpr int exit_failure = 1;
inline constexpr int exit_usage = 2;

/// A command line that parses but makes no sense. It ends the command with `exit_usage`.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// --device, --dtype and --json, which every subcommand takes, before or after its name.
struct SharedOptions {
  std::string device_name;
  std::string dtype_name;
  /// Standard output is to hold one JSON value and nothing else.
  bool json = false;

  /// The device named, or the best present.
  Device device() const { return device_name.empty() ? default_device() : Device(device_name); }
  /// The dtype named, or `fallback`. It is a float, unless the command takes FP8 or int8.
  DType dtype(DType fallback = float32) const {
    if (dtype_name == "fp8") return float8_e4m3;
    return dtype_name.empty() ? fallback : parse_dtype(dtype_name);
  }
};

struct Option {
  /// "-o,--out" for an option, or a bare word for the list of arguments that follow no option.
  std::string names;
  /// Stands for the value in the help: "FILE". A flag has none.
  std::string placeholder;
  std::string help;
  /// Left as it is if the option is absent. A bool makes a flag, and an option with a list may be
  /// repeated.
  std::variant<bool*, std::int64_t*, double*, std::optional<std::int64_t>*, std::optional<double>*,
               std::string*, std::optional<std::string>*, std::vector<std::string>*>
      value;
};

struct Command {
  std::string name;
  std::string summary;
  /// Ends the command's --help.
  std::string epilog;
  /// They point into something that `run` keeps alive.
  std::vector<Option> options;
  /// Returns the exit code. What it throws is reported on standard error.
  std::function<int(const SharedOptions&)> run;
  /// Whether --dtype may be fp8.
  bool takes_fp8 = false;
  /// Whether it may be int8.
  bool takes_int8 = false;
};

// Each of these has a file of its own, and a place in the list in main.cpp.
Command devices_command();
Command demo_command();
Command embed_command();
Command classify_command();
Command rerank_command();
Command tag_command();
Command generate_command();
Command chat_command();
Command serve_command();
Command finetune_command();
Command merge_command();
Command quantize_command();
Command perplexity_command();
Command transcribe_command();
Command throughput_command();
Command bench_command();
Command bundle_command();

}  // namespace tenslet::cli
