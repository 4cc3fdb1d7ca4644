#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <filesystem>
#include <memory>
#include <string>

#include <tenslet/error.hpp>
#include <tenslet/lora.hpp>

#include "model_source.hpp"
#include "terminal.hpp"

namespace tenslet::cli {
namespace {

namespace fs = std::filesystem;

struct Arguments {
  DecoderSource source;
  std::string out;
};

int run(const Arguments& arguments, SharedOptions shared) {
  arguments.source.require("merge", "HuggingFaceTB/SmolLM2-135M-Instruct");
  if (arguments.source.adapter.empty() || arguments.out.empty()) {
    throw UsageError("merge needs --adapter FOLDER and --out FOLDER");
  }
  if (fs::exists(arguments.out) && !fs::is_empty(arguments.out)) {
    throw FileError(arguments.out + ": is not empty. Name another folder");
  }
  if (shared.device_name.empty()) shared.device_name = "cpu";
  if (shared.dtype_name.empty()) shared.dtype_name = "f32";
  const DecoderSource base{{arguments.source.model, arguments.source.revision}};
  const Decoder decoder = base.load(shared);
  arguments.source.add_adapter(*decoder.model);
  nn::merge_lora(*decoder.model);
  decoder.model->save(arguments.out);
  if (shared.json) {
    const nlohmann::json json{{"folder", arguments.out}};
    fmt::print("{}\n", json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  } else {
    fmt::print("Wrote the merged model to {}\n", printable(arguments.out));
  }
  return exit_success;
}

constexpr const char* epilog = R"(Example:
  tenslet merge -m HuggingFaceTB/SmolLM2-135M-Instruct --adapter adapter --out merged

The result is a folder that transformers opens, and that `tenslet quantize` makes a GGUF file of.
It runs on the CPU, unless --device names another. The default --dtype is f32, since bf16 rounds
away much of a small update.)";

}  // namespace

Command merge_command() {
  const auto arguments = std::make_shared<Arguments>();
  return {
      .name = "merge",
      .summary = "Add a LoRA adapter to its model's weights",
      .epilog = epilog,
      .options = arguments->source.ModelSource::options({
          {"--adapter", "FOLDER", "In peft's format, or an id on the hub (required)",
           &arguments->source.adapter},
          {"-o,--out", "FOLDER", "A new folder for the model (required)", &arguments->out},
      }),
      .run = [arguments](const SharedOptions& shared) { return run(*arguments, shared); },
  };
}

}  // namespace tenslet::cli
