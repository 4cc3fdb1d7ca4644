#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <memory>

#include <tenslet/io.hpp>
#include <tenslet/models/embedder.hpp>
#include <tenslet/ops.hpp>

#include "command.hpp"
#include "embed_output.hpp"
#include "files.hpp"
#include "model_source.hpp"
#include "terminal.hpp"
#include "texts.hpp"

namespace tenslet::cli {
namespace {

namespace fs = std::filesystem;
using models::SentenceEmbedder;

struct Arguments {
  std::vector<std::string> texts;
  ModelSource source;
  std::string file;
  std::string out;
  std::int64_t batch_tokens = SentenceEmbedder::Options{.device = "cpu"}.batch_tokens;
};

void check_arguments(const Arguments& arguments) {
  arguments.source.require("embed", "sentence-transformers/all-MiniLM-L6-v2");
  if (arguments.texts.empty() == arguments.file.empty()) {
    throw UsageError("embed takes either texts or --file");
  }
  if (arguments.batch_tokens < 1) throw UsageError("--batch-tokens must be at least 1");
}

void check_not_overwritten(const Arguments& arguments, const fs::path& input) {
  std::error_code ignored;
  if (fs::equivalent(arguments.out, input, ignored)) {
    throw UsageError(fmt::format("--out would overwrite {}, which is an input", arguments.out));
  }
}

/// Finds out before the work, not after it, that the result has nowhere to go.
void check_destination(const Arguments& arguments) {
  if (arguments.out == "-")
    throw UsageError("--out needs a file. --json writes to standard output");
  check_not_overwritten(arguments, arguments.file == "-" ? "/dev/stdin" : arguments.file);
  check_writable(arguments.out);
}

SentenceEmbedder load_embedder(const Arguments& arguments,
                               const SentenceEmbedder::Options& options) {
  std::optional<SentenceEmbedder> embedder;
  arguments.source.read([&](const models::Checkpoint& checkpoint) {
    const auto find = [&](const std::string& file) {
      std::optional<fs::path> path = checkpoint.find(file);
      if (path) check_not_overwritten(arguments, *path);
      return path;
    };
    const bool is_folder = checkpoint.gguf() == nullptr;
    embedder.emplace(is_folder ? models::Checkpoint(checkpoint.name(), find) : checkpoint, options);
  });
  return std::move(embedder).value();
}

void note_truncation(const Texts& input, const std::vector<std::int64_t>& truncated,
                     std::int64_t max_length) {
  constexpr std::size_t max_listed = 10;
  if (truncated.empty()) return;
  std::vector<std::int64_t> listed(
      truncated.begin(),
      truncated.begin() + std::ptrdiff_t(std::min(truncated.size(), max_listed)));
  for (std::int64_t& text : listed) text = input.numbers[text];
  note(fmt::format("{} truncated to the model's limit of {} tokens: {}{} {}{}",
                   count_of(std::ssize(truncated), "text"), max_length,
                   input.from_file ? "line" : "text", truncated.size() > 1 ? "s" : "",
                   fmt::join(listed, ", "), truncated.size() > max_listed ? ", ..." : ""));
}

void check_finite(const Tensor& vectors, DType dtype) {
  if (all(isfinite(vectors)).item<bool>()) return;
  throw Error(dtype == float16
                  ? "the model's values overflow float16: use --dtype bf16 or f32"
                  : "the model gave values that are not finite: its weights may be damaged");
}

void save_embeddings(const Arguments& arguments, const Texts& input, const Tensor& vectors,
                     DType dtype) {
  NamedTensors tensors{{"embeddings", vectors}};
  if (input.from_file) tensors["lines"] = tensor(input.numbers, {}, "cpu");
  save(arguments.out, tensors,
       {{"model", printable(arguments.source.model)},
        {"computed_in", std::string(to_string(dtype))}});
}

int run(const Arguments& arguments, const SharedOptions& shared) {
  check_arguments(arguments);
  if (!arguments.out.empty()) check_destination(arguments);
  const Texts input = arguments.file.empty() ? texts_from_arguments(arguments.texts)
                                             : texts_from_file(arguments.file);
  const SentenceEmbedder::Options options{shared.dtype(), shared.device(), arguments.batch_tokens};
  const SentenceEmbedder embedder = load_embedder(arguments, options);

  const auto [vectors, truncated] = embedder.embed(input.texts);
  check_finite(vectors, options.dtype);
  note_truncation(input, truncated, embedder.max_length());
  if (!arguments.out.empty()) save_embeddings(arguments, input, vectors, options.dtype);

  if (shared.json) {
    print_embeddings_json(input, vectors);
    return exit_success;
  }
  fmt::print("{}, {} dimensions ({}), in {} on {}\n", count_of(vectors.size(0), "text"),
             vectors.size(1), embedder.describe_head(), to_string(options.dtype),
             to_string(options.device));
  if (arguments.out.empty()) {
    fmt::print("\n");
    print_similarities(input, vectors);
  } else {
    fmt::print("Wrote {}\n", printable(arguments.out));
  }
  return exit_success;
}

constexpr const char* epilog = R"(Examples:
  tenslet embed -m sentence-transformers/all-MiniLM-L6-v2 "A cat sleeps." "A kitten naps."
  tenslet embed -m ./my-model --file sentences.txt --out vectors.safetensors

Put -- before texts that start with a dash. The default --dtype is f32.
--out writes "embeddings", float32 [texts, dimensions], and --json prints {"embeddings": [[...]]}.
With --file, both also hold "lines": the line, counted from 1, that each row came from.
A hub model goes into the Hugging Face cache. HF_HOME, HF_TOKEN, HF_HUB_OFFLINE and the like apply.)";

}  // namespace

Command embed_command() {
  const auto arguments = std::make_shared<Arguments>();
  return {
      .name = "embed",
      .summary = "Turn texts into vectors with a BERT model, and compare them",
      .epilog = epilog,
      .options = arguments->source.options({
          {"texts", "TEXT", "The texts, one to an argument", &arguments->texts},
          {"-f,--file", "FILE", "A UTF-8 file with a text on each line, or - for standard input",
           &arguments->file},
          {"-o,--out", "FILE", "Write the vectors to a safetensors file", &arguments->out},
          {"--batch-tokens", "N",
           fmt::format("The most tokens in a batch; fewer need less memory (default: {})",
                       arguments->batch_tokens),
           &arguments->batch_tokens},
      }),
      .run = [arguments](const SharedOptions& shared) { return run(*arguments, shared); },
      .takes_fp8 = true,
  };
}

}  // namespace tenslet::cli
