#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include <tenslet/models/quantization.hpp>

#include "files.hpp"
#include "model_source.hpp"
#include "status_line.hpp"
#include "terminal.hpp"

namespace tenslet::cli {
namespace {

struct Arguments {
  ModelSource source;
  std::string type = models::ConversionOptions().type;
  std::string out;
};

void check_arguments(const Arguments& arguments, const SharedOptions& shared) {
  constexpr std::array<std::string_view, 5> types{"q4_0", "q8_0", "f16", "bf16", "f32"};
  arguments.source.require("quantize", "HuggingFaceTB/SmolLM2-135M-Instruct");
  if (arguments.out.empty()) throw UsageError("quantize needs --out, such as --out model.gguf");
  if (!shared.dtype_name.empty()) throw UsageError("quantize takes --type, and not --dtype");
  if (std::ranges::count(types, arguments.type) == 0) {
    throw UsageError(
        fmt::format("--type takes {}, but got '{}'", fmt::join(types, ", "), arguments.type));
  }
  check_writable(arguments.out);
}

int run(const Arguments& arguments, const SharedOptions& shared) {
  check_arguments(arguments, shared);
  StatusLine line;
  models::ConversionOptions options{.type = arguments.type};
  if (!shared.device_name.empty()) options.device = shared.device();
  options.on_progress = [&](std::int64_t done, std::int64_t total) {
    if (line.is_terminal()) line.show(fmt::format("Writing: {}%", 100 * done / total));
  };
  arguments.source.read([&](const models::Checkpoint& checkpoint) {
    models::convert_to_gguf(checkpoint, arguments.out, options);
  });
  line.erase();

  const std::uintmax_t bytes = std::filesystem::file_size(arguments.out);
  if (shared.json) {
    const nlohmann::ordered_json json{{"type", arguments.type}, {"bytes", bytes}};
    fmt::print("{}\n", json.dump());
  } else {
    fmt::print("Wrote {}: {:.1f} MB in {}\n", printable(arguments.out),
               static_cast<double>(bytes) / 1e6, arguments.type);
  }
  return exit_success;
}

constexpr const char* epilog = R"(Example:
  tenslet quantize -m HuggingFaceTB/SmolLM2-135M-Instruct --type q4_0 --out smollm2.gguf

The file has the tokenizer and the chat template too, and llama.cpp runs it.
The default --device is cpu. --json prints {"type": "q4_0", "bytes": N}.)";

}  // namespace

Command quantize_command() {
  const auto arguments = std::make_shared<Arguments>();
  return {
      .name = "quantize",
      .summary = "Write a language model as a GGUF file, in fewer bits",
      .epilog = epilog,
      .options = arguments->source.options({
          {"--type", "TYPE", "q4_0, q8_0, f16, bf16 or f32 (default: q4_0)", &arguments->type},
          {"-o,--out", "FILE", "The GGUF file to write (required)", &arguments->out},
      }),
      .run = [arguments](const SharedOptions& shared) { return run(*arguments, shared); },
  };
}

}  // namespace tenslet::cli
