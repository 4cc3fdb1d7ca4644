#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <memory>
#include <optional>

#include <tenslet/error.hpp>
#include <tenslet/models/image_classifier.hpp>

#include "command.hpp"
#include "media_library.hpp"
#include "model_source.hpp"
#include "terminal.hpp"

namespace tenslet::cli {
namespace {

using models::ImageClassifier;
using Json = nlohmann::ordered_json;

struct Arguments {
  std::vector<std::string> files;
  ModelSource source;
  std::int64_t top = 5;
};

/// A file has either predictions or an error.
struct Outcome {
  std::string file;
  models::Predictions predictions;
  std::string error;
};

std::vector<Outcome> classify_batch(const ImageClassifier& classifier,
                                    std::span<const std::string> files, std::int64_t top) {
  std::vector<Outcome> outcomes;
  std::vector<Tensor> pixels;
  for (const std::string& file : files) {
    Outcome& outcome = outcomes.emplace_back(Outcome{.file = file});
    try {
      const media::Bitmap bitmap = media_library().read_picture(file, media::max_picture_pixels);
      pixels.push_back(classifier.processor()({bitmap.rgb, bitmap.width, bitmap.height}));
    } catch (const FileError& error) {
      outcome.error = error.what();
    } catch (const UnsupportedError& error) {
      outcome.error = error.what();
    }
  }
  std::vector<models::Predictions> results = classifier.classify(pixels, top);
  auto result = results.begin();
  for (Outcome& outcome : outcomes) {
    if (outcome.error.empty()) outcome.predictions = std::move(*result++);
  }
  return outcomes;
}

Json as_json(const Outcome& outcome) {
  Json json{{"file", outcome.file}};
  if (!outcome.error.empty()) json["error"] = outcome.error;
  for (const auto& [index, label, score] : outcome.predictions) {
    json["labels"].push_back({{"index", index}, {"label", label}, {"score", score}});
  }
  return json;
}

void print_labels(const Outcome& outcome) {
  fmt::print("{}\n", printable(outcome.file));
  for (const auto& [index, label, score] : outcome.predictions) {
    fmt::print("{:7.1f}%  {}\n", 100 * score, printable(label));
  }
}

int run(const Arguments& arguments, const SharedOptions& shared) {
  arguments.source.require("classify", "microsoft/resnet-50");
  if (arguments.files.empty()) throw UsageError("classify needs at least one picture");
  if (arguments.top < 1) throw UsageError("--top must be at least 1");
  // Its absence shows before a model is downloaded.
  media_library();
  std::optional<ImageClassifier> loaded;
  arguments.source.read([&](const models::Checkpoint& checkpoint) {
    loaded.emplace(checkpoint, shared.dtype(), shared.device());
  });
  const ImageClassifier classifier = std::move(loaded).value();

  Json images = Json::array();
  bool has_failed = false;
  for (std::span rest(arguments.files); !rest.empty();) {
    const std::int64_t count = std::min(ImageClassifier::batch_size, std::ssize(rest));
    for (const Outcome& outcome : classify_batch(classifier, rest.first(count), arguments.top)) {
      if (!outcome.error.empty()) {
        has_failed = true;
        std::fflush(stdout);
        note(printable(outcome.error));
      }
      if (shared.json) {
        images.push_back(as_json(outcome));
      } else if (outcome.error.empty()) {
        print_labels(outcome);
      }
    }
    std::fflush(stdout);
    rest = rest.subspan(count);
  }
  if (shared.json) {
    // A file's name need not be UTF-8.
    fmt::print("{}\n",
               Json{{"images", images}}.dump(1, ' ', false, Json::error_handler_t::replace));
  }
  return has_failed ? exit_failure : exit_success;
}

constexpr const char* epilog = R"(Example:
  tenslet classify -m microsoft/resnet-50 cat.jpg holiday/*.png

A picture is a JPEG, PNG, WebP, GIF, BMP, TIFF or Netpbm file of at most {} million pixels.
The default --dtype is f32.
A file that cannot be decoded is reported, the others still run, and the exit code is then 1.
--json prints {{"images": [{{"file", "labels": [{{"index", "label", "score"}}]}}]}}, in the order of
the files. One that failed has "error" in place of "labels".)";

}  // namespace

Command classify_command() {
  const auto arguments = std::make_shared<Arguments>();
  return {
      .name = "classify",
      .summary = "Name what pictures show, with a ResNet model",
      .epilog = fmt::format(epilog, media::max_picture_pixels / 1'000'000),
      .options = arguments->source.options({
          {"images", "IMAGE", "The pictures", &arguments->files},
          {"--top", "N", fmt::format("How many labels to give each (default: {})", arguments->top),
           &arguments->top},
      }),
      .run = [arguments](const SharedOptions& shared) { return run(*arguments, shared); },
  };
}

}  // namespace tenslet::cli
