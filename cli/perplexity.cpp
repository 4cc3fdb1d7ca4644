#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <memory>
#include <optional>
#include <string>

#include <tenslet/models/quantization.hpp>

#include "model_source.hpp"
#include "status_line.hpp"
#include "texts.hpp"

namespace tenslet::cli {
namespace {

struct Arguments {
  DecoderSource source;
  std::string file;
  std::optional<std::int64_t> context;
};

int run(const Arguments& arguments, const SharedOptions& shared) {
  arguments.source.require("perplexity", "HuggingFaceTB/SmolLM2-135M-Instruct");
  if (arguments.file.empty()) throw UsageError("perplexity needs --file, with the text to score");
  // As llama-perplexity reads it, so that the windows are the same.
  std::string text = untrimmed_text_from_file(arguments.file);
  text.pop_back();
  const Decoder decoder = arguments.source.load(shared);

  StatusLine line;
  const auto show = [&](const models::Perplexity& so_far, std::int64_t windows) {
    if (!line.is_terminal()) return;
    line.show(fmt::format("Window {} of {}: {:.4f}", so_far.windows, windows, so_far.value));
  };
  const models::Perplexity result = models::perplexity(
      *decoder.model, decoder.tokenizer, text, {.context = arguments.context, .on_progress = show});
  line.erase();

  if (shared.json) {
    const nlohmann::ordered_json json{{"perplexity", result.value},
                                      {"standard_error", result.standard_error},
                                      {"tokens", result.tokens},
                                      {"windows", result.windows}};
    fmt::print("{}\n", json.dump());
  } else {
    fmt::print("Perplexity {:.4f} +/- {:.4f}, over {} tokens in {} window{} of {}\n", result.value,
               result.standard_error, result.tokens, result.windows, result.windows == 1 ? "" : "s",
               result.context);
  }
  return exit_success;
}

constexpr const char* epilog = R"(Example:
  tenslet perplexity -m HuggingFaceTB/SmolLM2-135M-Instruct --quantize q4_0 --file README.md

As llama.cpp's llama-perplexity does, it cuts the text into windows, leaves out a short last one,
and scores the second half of each. Less is better.
--json prints {"perplexity": P, "standard_error": E, "tokens": N, "windows": W}.)";

}  // namespace

Command perplexity_command() {
  const auto arguments = std::make_shared<Arguments>();
  return {
      .name = "perplexity",
      .summary = "Measure how well a language model predicts a text",
      .epilog = epilog,
      .options = arguments->source.options({
          {"-f,--file", "FILE", "A UTF-8 text, or - for standard input (required)",
           &arguments->file},
          {"--context", "N", "The tokens in a window (default: 512, or as many as the model takes)",
           &arguments->context},
      }),
      .run = [arguments](const SharedOptions& shared) { return run(*arguments, shared); },
      .takes_fp8 = true,
  };
}

}  // namespace tenslet::cli
