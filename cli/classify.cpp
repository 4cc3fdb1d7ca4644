#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <memory>
#include <optional>

#include <tenslet/models/image_classifier.hpp>
#include <tenslet/models/text_classifier.hpp>

#include "inference_dtype.hpp"
#include "job.hpp"
#include "media_library.hpp"
#include "model_source.hpp"
#include "records.hpp"
#include "terminal.hpp"

namespace tenslet::cli {
namespace {

using models::Predictions;

struct Arguments {
  ModelSource source;
  JobOptions job;
  std::int64_t top = 5;
};

std::string as_json(const Predictions& predictions) {
  nlohmann::ordered_json labels;
  for (const auto& [index, label, score] : predictions) {
    labels.push_back({{"index", index}, {"label", label}, {"score", score}});
  }
  return dump(labels);
}

std::string as_text(std::string heading, const Predictions& predictions) {
  std::string text = std::move(heading) + '\n';
  for (const auto& [index, label, score] : predictions) {
    text += fmt::format("{:7.1f}%  {}\n", 100 * score, printable(label));
  }
  return text;
}

int run(const Arguments& arguments, const SharedOptions& shared) {
  arguments.source.require("classify", "microsoft/resnet-50");
  arguments.job.check("classify", "pictures, texts", shared);
  if (arguments.top < 1) throw UsageError("--top must be at least 1");
  JobInput input(arguments.job);
  const models::TextModelOptions options{inference_dtype(shared), shared.device()};
  std::optional<models::TextClassifier> texts;
  std::optional<models::ImageClassifier> pictures;
  arguments.source.read([&](const models::Checkpoint& checkpoint) {
    if (models::task_of(checkpoint) == models::Task::classify_texts) {
      input.set_kind(ItemKind::text);
      texts.emplace(checkpoint, options);
    } else {
      input.set_kind(ItemKind::picture);
      // Its absence shows before the weights are downloaded.
      media_library();
      pictures.emplace(checkpoint, options.dtype, options.device);
    }
  });

  Records records(input, arguments.job, shared, texts ? "texts" : "images");
  const auto format = [&](Item& item, const Predictions& predictions) {
    item.printed = records.is_json()
                       ? records.record(item, "labels", as_json(predictions))
                       : as_text(texts ? excerpt(item.text) : printable(item.text), predictions);
  };
  if (texts) {
    CommandJob<std::string_view, Predictions> job(input, {&records}, format);
    texts->classify(job, arguments.top);
    return job.finish(texts->max_length());
  }
  CommandJob<models::OwnedPicture, Predictions> job(input, {&records}, format);
  pictures.value().classify(job, arguments.top);
  return job.finish();
}

constexpr const char* epilog = R"(Examples:
  tenslet classify -m microsoft/resnet-50 cat.jpg holiday/
  tenslet classify -m distilbert/distilbert-base-uncased-finetuned-sst-2-english "What a film!"

The model decides whether the inputs are texts or pictures. A picture is a JPEG, PNG, WebP, GIF, BMP,
TIFF or Netpbm file of at most {} million pixels, and a folder stands for the pictures below it.
--json prints {{"images": [{{"file", "labels": [{{"index", "label", "score"}}]}}]}}, in the order of
the files, or {{"texts": [...]}} with "line" or "argument". One that failed has "error" instead.
{})";

}  // namespace

Command classify_command() {
  const auto arguments = std::make_shared<Arguments>();
  return {
      .name = "classify",
      .summary = "Label pictures or texts",
      .epilog = fmt::format(epilog, media::max_picture_pixels / 1'000'000, job_epilog),
      .options = arguments->source.options(arguments->job.options(
          "INPUT", "The pictures, folders of pictures, or texts",
          {{"--top", "N", fmt::format("How many labels to give each (default: {})", arguments->top),
            &arguments->top}})),
      .run = [arguments](const SharedOptions& shared) { return run(*arguments, shared); },
      .takes_int8 = true,
  };
}

}  // namespace tenslet::cli
