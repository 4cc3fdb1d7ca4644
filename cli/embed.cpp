#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <memory>

#include <tenslet/models/embedder.hpp>
#include <tenslet/models/image_embedder.hpp>
#include <tenslet/models/interrupt.hpp>

#include "ctrl_c.hpp"
#include "files.hpp"
#include "inference_dtype.hpp"
#include "job.hpp"
#include "media_library.hpp"
#include "model_source.hpp"
#include "records.hpp"
#include "similarities.hpp"
#include "spool.hpp"
#include "terminal.hpp"
#include "vector_file.hpp"

namespace tenslet::cli {
namespace {

namespace fs = std::filesystem;
using Vector = std::span<const float>;

struct Arguments {
  ModelSource source;
  JobOptions job;
  std::string out;
  std::optional<std::string> prompt_name;
  std::optional<std::int64_t> batch_tokens;
};

/// What --json prints: the vectors, and then the lines or files that they came from.
class EmbeddingsJson final : public JobOutput {
 public:
  explicit EmbeddingsJson(const JobInput& input) : input_(input) {}

  void write(std::span<const Item> items, Vector /*values*/) override {
    for (const Item& item : items) {
      const bool is_first = !std::exchange(has_printed_, true);
      fmt::print("{}\n{}", is_first ? R"({"embeddings": [)" : ",",
                 item.error.empty() ? std::string_view(item.printed) : "null");
      const char* separator = is_first ? "" : ", ";
      if (input_.is_from_file()) lines_.append(separator + std::to_string(item.number));
      if (input_.kind() == ItemKind::picture) files_.append(separator + dump(item.text));
    }
  }

  void finish() override {
    const auto print_list = [](const char* key, Spool& list) {
      fmt::print(",\n\"{}\": [", key);
      list.drain([](std::string_view piece) { fmt::print("{}", piece); });
      fmt::print("]");
    };
    fmt::print("\n]");
    if (input_.is_from_file()) print_list("lines", lines_);
    if (input_.kind() == ItemKind::picture) print_list("files", files_);
    fmt::print("}}\n");
  }

 private:
  const JobInput& input_;
  Spool lines_;
  Spool files_;
  bool has_printed_ = false;
};

void check_not_overwritten(const Arguments& arguments, const fs::path& input) {
  std::error_code ignored;
  if (fs::equivalent(arguments.out, input, ignored)) {
    throw UsageError(fmt::format("--out would overwrite {}, which is an input", arguments.out));
  }
}

/// The pictures of a list or a folder are known only as they are read.
class OverwriteGuard final : public JobOutput {
 public:
  explicit OverwriteGuard(const Arguments& arguments) : arguments_(arguments) {}

  void write(std::span<const Item> items, Vector /*values*/) override {
    for (const Item& item : items) check_not_overwritten(arguments_, item.text);
  }
  void finish() override {}

 private:
  const Arguments& arguments_;
};

/// Finds out before the work, not after it, that the result has nowhere to go.
void check_destination(const Arguments& arguments) {
  if (arguments.out == "-") {
    throw UsageError("--out needs a file. --json and --jsonl write to standard output");
  }
  check_not_overwritten(arguments, arguments.job.file == "-" ? "/dev/stdin" : arguments.job.file);
  check_writable(arguments.out);
}

/// One of the two is set.
struct Embedder {
  std::optional<models::SentenceEmbedder> texts;
  std::optional<models::ImageEmbedder> pictures;
};

Embedder load(const Arguments& arguments, const SharedOptions& shared, JobInput& input) {
  const DType dtype = inference_dtype(shared);
  Embedder embedder;
  arguments.source.read([&](const models::Checkpoint& given) {
    const auto find = [&](const std::string& file) {
      std::optional<fs::path> path = given.find(file);
      if (path) check_not_overwritten(arguments, *path);
      return path;
    };
    const models::Checkpoint checkpoint =
        given.gguf() == nullptr ? models::Checkpoint(given.name(), find) : given;
    if (models::task_of(checkpoint) != models::Task::embed_pictures) {
      input.set_kind(ItemKind::text);
      embedder.texts.emplace(
          checkpoint, models::TextModelOptions{dtype, shared.device(), arguments.batch_tokens});
      return;
    }
    if (arguments.prompt_name || arguments.batch_tokens) {
      throw UsageError(
          "--prompt-name and --batch-tokens are for texts, but the model embeds pictures");
    }
    input.set_kind(ItemKind::picture);
    media_library();
    embedder.pictures.emplace(checkpoint, dtype, shared.device());
  });
  return embedder;
}

/// `embed` runs the job, and gives the most tokens of a text. `head` describes the vectors.
template <class Input, class Embed>
int run_job(const Arguments& arguments, const SharedOptions& shared, JobInput& input,
            std::int64_t width, const std::string& head, const Embed& embed) {
  const std::string dtype(to_string(inference_dtype(shared)));
  std::vector<JobOutput*> outputs;
  OverwriteGuard guard(arguments);
  std::optional<VectorFile> file;
  if (!arguments.out.empty()) {
    // So that the unfinished file is removed, also when the reader of standard output has gone.
    catch_ctrl_c();
    std::signal(SIGPIPE, SIG_IGN);
    if (input.kind() == ItemKind::picture && fs::exists(arguments.out)) outputs.push_back(&guard);
    const Metadata metadata{{"model", printable(arguments.source.model)}, {"computed_in", dtype}};
    outputs.push_back(&file.emplace(arguments.out, width, input.is_from_file(), metadata));
  }
  const models::InterruptScope interruptible(throw_if_ctrl_c_pressed);
  EmbeddingsJson json(input);
  Records records(input, arguments.job, shared, "");
  Similarities similarities(input, width);
  if (shared.json) outputs.push_back(&json);
  if (arguments.job.jsonl) outputs.push_back(&records);
  if (outputs.empty()) outputs.push_back(&similarities);

  const auto format = [&](Item& item, Vector vector) {
    std::ranges::copy(vector, item.values.begin());
    if (shared.json) item.printed = json_list(vector);
    if (!arguments.job.jsonl) return;
    item.printed = file ? records.record(item, "out", dump(arguments.out))
                        : records.record(item, "embedding", json_list(vector));
  };
  CommandJob<Input, Vector> job(input, outputs, format, width);
  const int code = job.finish(embed(job));
  if (records.is_json() || job.failures() == job.count()) return code;

  fmt::print("{}, {} dimensions ({}), in {} on {}\n", count_of(job.count(), input.noun()), width,
             head, dtype, to_string(shared.device()));
  if (file) {
    fmt::print("Wrote {}\n", printable(arguments.out));
  } else {
    fmt::print("\n");
    similarities.print();
  }
  return code;
}

int run(const Arguments& arguments, const SharedOptions& shared) {
  arguments.source.require("embed", "sentence-transformers/all-MiniLM-L6-v2");
  arguments.job.check("embed", "texts", shared);
  if (arguments.batch_tokens.value_or(1) < 1) throw UsageError("--batch-tokens must be at least 1");
  if (!arguments.out.empty()) check_destination(arguments);
  JobInput input(arguments.job);
  const Embedder embedder = load(arguments, shared, input);

  if (const auto& model = embedder.pictures) {
    return run_job<models::OwnedPicture>(arguments, shared, input, model->dimensions(),
                                         "not normalized", [&](auto& job) {
                                           model->embed(job);
                                           return 0;
                                         });
  }
  const models::SentenceEmbedder& model = embedder.texts.value();
  return run_job<std::string_view>(arguments, shared, input, model.dimensions(),
                                   model.describe_head(), [&](auto& job) {
                                     model.embed(job, arguments.prompt_name);
                                     return model.max_length();
                                   });
}

constexpr const char* epilog = R"(Examples:
  tenslet embed -m sentence-transformers/all-MiniLM-L6-v2 "A cat sleeps." "A kitten naps."
  tenslet embed -m ./my-model --file sentences.txt --out vectors.npy
  tenslet embed -m facebook/dinov2-small photos/ --jsonl

Put -- before texts that start with a dash. A model of pictures takes their paths, or folders.
--out writes float32 [inputs, dimensions]: a NumPy file for *.npy, or else safetensors with
"embeddings". --json prints {{"embeddings": [[...]]}}. With --file, those two also hold "lines": the
line, counted from 1, that each row came from. An input that fails has NaN, or null, for its row.
--jsonl prints {{"line", "embedding"}}, or with --out the place of each row without its vector.
{}
A hub model goes into the Hugging Face cache. HF_HOME, HF_TOKEN, HF_HUB_OFFLINE and the like apply.)";

}  // namespace

Command embed_command() {
  const auto arguments = std::make_shared<Arguments>();
  return {
      .name = "embed",
      .summary = "Turn texts or pictures into vectors, and compare them",
      .epilog = fmt::format(epilog, job_epilog),
      .options = arguments->source.options(arguments->job.options(
          "TEXT", "The texts or pictures, one to an argument",
          {{"-o,--out", "FILE", "Write the vectors to a .npy or safetensors file", &arguments->out},
           {"--prompt-name", "NAME", "Put this one of the model's prompts before each text",
            &arguments->prompt_name},
           {"--batch-tokens", "N", "The most tokens in a batch; fewer need less memory",
            &arguments->batch_tokens}})),
      .run = [arguments](const SharedOptions& shared) { return run(*arguments, shared); },
      .takes_fp8 = true,
      .takes_int8 = true,
  };
}

}  // namespace tenslet::cli
